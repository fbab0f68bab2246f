"use strict";

// Opens the schedule form in a dialog, and keeps its preview up to date. The server renders both.
(() => {
  const dialog = document.getElementById("schedule-dialog");
  let timer;
  let asked = 0;

  // Null means a redirect: the schedule is saved, or the person must sign in again.
  async function fetchForm(url, body) {
    const options = { method: body ? "POST" : "GET", body, redirect: "manual", headers: { "X-Fragment": "1" } };
    const reply = await fetch(url, options);
    if (reply.type === "opaqueredirect") return null;
    if (!reply.ok) throw new Error(reply.statusText);
    return new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("form");
  }

  async function preview(form) {
    const body = new FormData(form);
    const turn = ++asked;
    body.set("preview", "1");
    const fresh = await fetchForm(form.action, body).catch(() => null);
    if (turn !== asked) return;
    form.querySelector(".errornote:not(.stale)").hidden = Boolean(fresh);
    if (!fresh) return;
    form.querySelector(".outlook").replaceChildren(...fresh.querySelector(".outlook").childNodes);
    form.querySelector(".entry-again_today").hidden = fresh.querySelector(".entry-again_today").hidden;
    for (const error of form.querySelectorAll(".errorlist")) {
      if (fresh.querySelector(`#${error.id}`)) continue;
      error.parentNode.querySelectorAll("[aria-invalid]").forEach((field) => field.removeAttribute("aria-invalid"));
      error.remove();
    }
  }

  document.addEventListener("input", (event) => {
    const form = event.target.closest("form.schedule[data-live]");
    if (!form) return;
    clearTimeout(timer);
    timer = setTimeout(preview, 250, form);
  });

  document.addEventListener("click", async (event) => {
    if (event.target.closest("dialog [data-close]")) {
      event.preventDefault();
      dialog.close();
    }
    const link = event.target.closest("a[data-schedule]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const form = await fetchForm(link.href).catch(() => null);
    if (!form) return location.assign(link.href);
    dialog.querySelector("form").replaceWith(form);
    dialog.showModal();
  });

  dialog?.addEventListener("submit", async (event) => {
    event.preventDefault();
    clearTimeout(timer);
    const form = event.target;
    const save = form.querySelector(".primary");
    save.disabled = true;
    try {
      const refused = await fetchForm(form.action, new FormData(form));
      if (!refused) return location.reload();
      form.replaceWith(refused);
      refused.querySelector(".entry:has(.errorlist) :is(input, select)")?.focus();
    } catch {
      form.querySelector(".errornote:not(.stale)").hidden = save.disabled = false;
    }
  });
})();
