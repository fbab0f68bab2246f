// Beside a step's form: keeps the record before and after the step up to date, and inserts its fields.
"use strict";

(() => {
  const TAKES_FIELDS = "[data-offers], .form-row .rows-editor textarea";
  const PAUSE = 300;

  function start(trial) {
    const form = trial.closest("form"), chips = trial.querySelector(".field-offers");
    const part = (name) => trial.querySelector(`[data-part=${name}]`);
    const typed = () => new URLSearchParams(new FormData(form)).toString();
    const parents = () => new FormData(form).getAll("after").join();
    let caret, timer, asked, sampleFor, sampleIsEdited, underWay, isPressed;

    // One question at a time, so answers cannot overtake each other, and a slow step is not tried many times at once.
    // `how` is "typing", or "pressed" if the person asked for it. A double click must not pay twice.
    async function ask(how) {
      clearTimeout(timer);
      // The panel shows another page, and the step may be gone by now.
      if (!form.isConnected) return;
      if (underWay) {
        isPressed ||= how === "pressed" && underWay !== "pressed";
        return;
      }
      const body = new FormData(form), place = parents();
      const needsRecord = place !== sampleFor && !sampleIsEdited;
      if (needsRecord) for (const name of ["name", "value", "pin"]) body.delete(`sample-${name}`);
      if (how === "typing") body.set("typing", "1");
      [asked, underWay, isPressed] = [typed(), how, false];
      part("result").setAttribute("aria-busy", "true");
      const text = await fetch(trial.dataset.try, { method: "POST", body, redirect: "error" })
        .then((reply) => (reply.ok ? reply.text() : null))
        .catch(() => null);
      underWay = null;
      // An answer about settings that have changed since is dropped.
      if (typed() === asked) {
        clearTimeout(timer);
        show(text);
        if (needsRecord && text) sampleFor = place;
        asked = typed();
      }
      if (isPressed || typed() !== asked) ask(isPressed ? "pressed" : "typing");
    }

    function show(text) {
      const hadFocus = document.activeElement.matches("[data-ask]");
      trial.querySelector("[data-failed]").hidden = Boolean(text);
      part("result").removeAttribute("aria-busy");
      chips.dataset.result = "";
      if (!text) return part("result").replaceChildren();
      for (const fresh of new DOMParser().parseFromString(text, "text/html").querySelectorAll("[data-part]")) {
        const old = part(fresh.dataset.part);
        // An unchanged part keeps its focus and its scroll.
        if (old.innerHTML !== fresh.innerHTML) old.replaceChildren(...fresh.childNodes);
      }
      if (!chips.contains(document.activeElement)) {
        chips.replaceChildren(...[...part("fields").querySelectorAll("button")].map((each) => each.cloneNode(true)));
      }
      const changes = [...part("result").querySelectorAll(".changed")].slice(0, 3).map(({ cells }) => `${cells[0].textContent}: ${cells[1].textContent}`);
      chips.dataset.result = [part("result").querySelector(".verdict")?.textContent.trim(), ...changes].join(" ").trim();
      if (hadFocus) part("result").querySelector("[data-ask]")?.focus();
    }

    function askSoon() {
      if (typed() === asked) return;
      part("result").setAttribute("aria-busy", "true");
      clearTimeout(timer);
      timer = setTimeout(ask, PAUSE, "typing");
    }

    function insert({ name, template, code }) {
      trial.querySelector("[data-no-caret]").hidden = Boolean(caret?.isConnected);
      if (!caret?.isConnected) return;
      const takes = caret.matches("[data-names-field]") ? "name" : caret.dataset.offers;
      let text = { name, code }[takes] ?? template;
      caret.focus();
      if (caret.matches("textarea[data-offers=name]")) {
        // A list of names, one on each line.
        caret.setSelectionRange(caret.value.trimEnd().length, caret.value.length);
        if (caret.value.trim()) text = `\n${name}`;
      } else if (takes === "name") caret.select();
      // Unlike setRangeText, this can be undone.
      if (!document.execCommand("insertText", false, text)) caret.setRangeText(text, caret.selectionStart, caret.selectionEnd, "end");
    }

    function moveAmongFields(event) {
      const button = event.target.closest("[data-template]");
      if (event.altKey && event.key === "ArrowDown" && event.target === caret) {
        (chips.offsetParent ? chips : part("fields")).querySelector("button")?.focus();
      } else if (button && event.key.startsWith("Arrow")) {
        (/Down|Right/.test(event.key) ? button.nextElementSibling : button.previousElementSibling)?.focus();
      } else if (button && event.key === "Escape" && caret?.isConnected) {
        caret.focus();
      } else return;
      event.preventDefault();
    }

    form.addEventListener("focusin", ({ target }) => {
      if (target.matches(TAKES_FIELDS)) {
        caret = target;
        target.closest(".form-row").append(chips);
        trial.querySelector("[data-no-caret]").hidden = true;
      } else if (target.matches(".form-row :is(input[type=text], textarea)")) caret = null;
      // The dialog for a new connection chooses it without an input event.
      askSoon();
    });
    form.addEventListener("input", ({ target }) => {
      sampleIsEdited ||= part("sample").contains(target);
      askSoon();
    });
    form.addEventListener("click", ({ target }) => {
      const field = target.closest("[data-template]");
      if (field) insert(field.dataset);
      if (target.matches("[data-ask]")) ask("pressed");
      else setTimeout(askSoon); // Once rows.js has removed a row.
    });
    form.addEventListener("keydown", moveAmongFields);
    trial.addEventListener("trial:back", askSoon);
    trial.hidden = false;
    ask("typing");
  }

  function startOrGoOn() {
    for (const trial of document.querySelectorAll(".trial")) {
      if (trial.hidden) start(trial);
      // Its form has stood behind a confirmation.
      else trial.dispatchEvent(new Event("trial:back"));
    }
  }

  document.addEventListener("panel:shown", startOrGoOn);
  startOrGoOn();
})();
