// The side panel of a funnel's page. It shows the content of the admin's own pages, which also work by themselves.
"use strict";

(() => {
  const panel = document.getElementById("panel"), body = panel.querySelector(".panel-body");
  const question = document.getElementById("discard-dialog");
  const phone = matchMedia("(max-width: 900px)");
  // `shown` is the page in the panel. `behind` is the form that a confirmation stands in front of.
  // A form `isHeldBack` if it was posted and not saved.
  let shown = null, behind = null, opener = null, turn = 0, isPosting = false;

  function typed() {
    const form = body.querySelector("form");
    const fields = form ? [...new FormData(form)] : [];
    return JSON.stringify(fields.filter(([name, value]) => value !== "" && !/^(sample-|csrf)/.test(name)));
  }

  const isUnsaved = () => Boolean(shown && (behind ? behind.isHeldBack : shown.isHeldBack || typed() !== shown.typed));

  function mayLeave() {
    if (!isUnsaved()) return true;
    question.returnValue = "";
    question.showModal();
    return new Promise((answer) => question.addEventListener("close", () => answer(question.returnValue === "discard"), { once: true }));
  }

  function report(problem) {
    for (const each of panel.querySelectorAll("[data-problem]")) each.hidden = each.dataset.problem !== problem;
  }

  const isThisFunnel = (url) => url.pathname === location.pathname;
  const isInPanel = (url, askedFor) => url.pathname === new URL(askedFor, location).pathname;
  const messagesOf = (page) => page.querySelectorAll("main > .messagelist:not(#health)");

  async function fetchPage(address, options) {
    const reply = await fetch(address, options);
    if (!reply.ok) throw Object.assign(new Error(reply.statusText), { status: reply.status });
    const url = new URL(reply.url);
    if (url.pathname === panel.dataset.login) throw Object.assign(new Error("Signed out"), { problem: "signed-out" });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (isInPanel(url, address)) await loadAssets(page);
    return { page, url };
  }

  const assets = new Map([...document.querySelectorAll("script[src], link[rel=stylesheet]")].map((each) => [each.src || each.href, null]));

  function loadAssets(page) {
    return Promise.all([...page.querySelectorAll("script[src], link[rel=stylesheet]")].map((each) => {
      const address = each.src || each.href, copy = document.createElement(each.localName);
      each.remove();
      if (!assets.has(address)) {
        Object.assign(copy, each.src ? { src: address, async: false } : { rel: "stylesheet", href: address, media: each.media });
        assets.set(address, new Promise((done) => (copy.onload = copy.onerror = done)));
        document.head.append(copy);
      }
      return assets.get(address);
    }));
  }

  // A step's own head, or a plain one with `title`.
  function showHead(step, title) {
    const head = document.getElementById(`head-${step || "page"}`);
    for (const each of document.getElementById("panel-heads").children) each.hidden = each !== head;
    if (!step) head.querySelector("h2").textContent = title;
    panel.setAttribute("aria-label", head.querySelector("h2").textContent);
  }

  function place(next) {
    shown = next;
    showHead(next.step, next.title);
    body.replaceChildren(...next.parts);
    body.scrollTop = 0;
    panel.hidden = false;
    makeRoom();
    document.dispatchEvent(new Event("panel:shown"));
    const wrong = body.querySelector(".errors :is(input, select, textarea)");
    // On a phone the keyboard would cover the page before it has been read.
    const first = phone.matches || next.step ? null : body.querySelector("[autofocus], [name=name]");
    (wrong ?? first ?? panel).focus();
    if (first?.name === "name" && !wrong) first.select();
  }

  function show({ page, url }, step, isHeldBack = false) {
    const content = page.getElementById("content"), heading = content.querySelector(":scope > h1");
    content.querySelectorAll(":scope > :is(h1, .funnel-head, br)").forEach((each) => each.remove());
    for (const form of content.querySelectorAll("form")) form.setAttribute("action", new URL(form.getAttribute("action") ?? "", url));
    for (const link of content.querySelectorAll("a[href^='?']")) Object.assign(link, { href: new URL(link.getAttribute("href"), url) }).dataset.panel = "";
    const parts = [...messagesOf(page), ...content.children];
    place({ step, title: heading?.textContent ?? "", parts, isHeldBack });
    shown.typed = typed();
  }

  function makeRoom() {
    const isOpen = !panel.hidden;
    document.body.classList.toggle("has-panel", isOpen);
    for (const each of document.querySelectorAll("[data-panel][aria-expanded], .plus")) each.setAttribute("aria-expanded", isOpen && each === opener);
    // There the panel covers the page, so Tab must not go behind it.
    for (const each of document.querySelectorAll("#header, #menu, #container > nav, .funnel-head, #funnel")) each.inert = isOpen && phone.matches;
    if (isOpen && opener?.closest(".canvas-view")) opener.scrollIntoView({ block: "nearest", inline: "center" });
  }

  function close() {
    turn += 1;
    shown = behind = null;
    panel.hidden = true;
    report(null);
    body.replaceChildren();
    makeRoom();
    opener?.focus();
  }

  async function back() {
    if (isPosting) return;
    if (behind) {
      const form = behind;
      behind = null;
      place(form);
    } else if (await mayLeave()) close();
  }

  // The server has led back to the funnel, so its page is renewed from that answer.
  function renew(page) {
    const known = new Set([...document.querySelectorAll(".node-open")].map((each) => each.id));
    const openerId = opener?.closest(".node")?.querySelector(".node-open").id;
    close();
    for (const part of ["#funnel", "#panel-heads", ".funnel-head"]) document.querySelector(part).replaceWith(page.querySelector(part));
    document.querySelectorAll("main > .messagelist").forEach((each) => each.remove());
    const messages = page.querySelectorAll("main > .messagelist");
    messages.forEach((each) => each.setAttribute("role", "status"));
    document.querySelector("main").prepend(...messages);
    document.dispatchEvent(new Event("funnel:renewed"));
    const nodes = [...document.querySelectorAll(".node-open")];
    opener = nodes.find((each) => !known.has(each.id)) ?? nodes.find((each) => each.id === openerId) ?? nodes[0];
    opener?.focus();
    scrollTo(0, 0);
  }

  async function open(link) {
    if (isPosting || !(await mayLeave())) return;
    const own = ++turn, step = link.dataset.panel, before = typed();
    const from = panel.contains(link) ? opener : link;
    // Whoever may not see a step's settings gets its head alone.
    const answer = link.hash ? null : await fetchPage(link.href).catch(() => false);
    if (own !== turn || (typed() !== before && !(await mayLeave()))) return;
    if (answer === false) return shown ? report("failed") : location.assign(link.href);
    [opener, behind] = [from, null];
    report(null);
    if (!answer) place({ step, parts: [], typed: "[]" });
    else if (isThisFunnel(answer.url)) renew(answer.page);
    else if (isInPanel(answer.url, link.href)) show(answer, step);
    else location.assign(answer.url);
  }

  async function post(form, data) {
    const address = form.getAttribute("action");
    try {
      return await fetchPage(address, { method: "POST", body: data });
    } catch (error) {
      if (error.status !== 403) throw error;
      // Signing in again has made the form's token void.
      const { page } = await fetchPage(address);
      data.set("csrfmiddlewaretoken", page.querySelector("[name=csrfmiddlewaretoken]").value);
      return fetchPage(address, { method: "POST", body: data });
    }
  }

  async function submit(form, button) {
    const data = new FormData(form, button), isInBody = body.contains(form);
    if (isPosting || !(isInBody || (await mayLeave()))) return;
    [isPosting, body.inert] = [true, true];
    turn += 1;
    report(null);
    const answer = await post(form, data).catch((error) => report(error.problem ?? "failed"));
    [isPosting, body.inert] = [false, false];
    if (!answer) return button?.focus();
    if (isThisFunnel(answer.url)) return renew(answer.page);
    if (!isInPanel(answer.url, form.getAttribute("action"))) {
      // It was turned away to another page, whose messages say why. The form stays.
      if (behind) back();
      body.prepend(...messagesOf(answer.page));
      body.scrollTop = 0;
      return report(body.querySelector(".messagelist") ? null : "failed");
    }
    if (answer.page.querySelector("form.consequences")) {
      behind ??= { ...shown, isHeldBack: isUnsaved() };
      return show(answer, null);
    }
    const { step } = behind ?? shown;
    behind = null;
    show(answer, step, true);
  }

  document.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const link = event.target.closest("a[href]");
    if (event.target.matches(".panel-close")) Promise.resolve(!isPosting && mayLeave()).then((may) => may && close());
    else if (link?.matches("[data-panel]")) link.getAttribute("aria-expanded") === "true" ? panel.focus() : open(link);
    else if (link && body.contains(link) && (link.matches(".closelink") || isThisFunnel(link))) back();
    else return;
    event.preventDefault();
  });
  panel.addEventListener("submit", (event) => {
    if (!body.contains(event.target) && !event.target.matches("[data-panel]")) return;
    event.preventDefault();
    submit(event.target, event.submitter);
  });
  // On the window, so that a menu or the list of fields gets Escape first.
  addEventListener("keydown", (event) => {
    if (panel.hidden || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if (event.key === "Escape") back();
    else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) body.querySelector(".step-form [type=submit]")?.click();
    else return;
    event.preventDefault();
  });
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
  phone.addEventListener("change", makeRoom);
})();
