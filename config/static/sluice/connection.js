"use strict";

// Adds a connection in a dialog, so that the processor's form keeps what was typed into it.
(() => {
  const CHOICE = "[name=config-connection]";
  const dialog = Object.assign(document.createElement("dialog"), { className: "connection-dialog" });
  let address;

  async function fetchPage(options) {
    const reply = await fetch(address, options);
    if (!reply.ok) throw new Error(reply.statusText);
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  }

  function show(page) {
    const parts = page.querySelectorAll(".builder #content > :is(h1, .intro, form)");
    if (!parts.length) throw new Error("Signed out");
    dialog.replaceChildren(...parts);
    // Both forms have a field called "name", and a label must lead to its own.
    for (const name of ["id", "for", "aria-describedby", "aria-labelledby"]) {
      for (const each of dialog.querySelectorAll(`[${name}]`)) {
        each.setAttribute(name, each.getAttribute(name).replace(/\S+/g, "dialog-$&"));
      }
    }
    dialog.querySelector("form").action = address;
    document.body.append(dialog);
    dialog.close();
    dialog.showModal();
  }

  function choose(fresh, name) {
    const choice = document.querySelector(CHOICE);
    choice.replaceChildren(...fresh.options);
    choice.value = name;
    document.querySelector("[data-lack]").hidden = true;
    dialog.close();
    dialog.replaceChildren();
    choice.focus();
  }

  document.addEventListener("click", (event) => {
    if (event.target.matches(".connection-dialog .closelink")) {
      event.preventDefault();
      dialog.close();
    }
    const link = event.target.closest("[data-add-connection]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    address = link.href;
    fetchPage().then(show).catch(() => location.assign(address));
  });

  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target, body = new FormData(form);
    form.querySelector("[type=submit]").disabled = true;
    try {
      // A saved connection leads back to the processor's form, which now lists it.
      const page = await fetchPage({ method: "POST", body });
      const fresh = page.querySelector(CHOICE);
      if (fresh) choose(fresh, body.get("name").trim());
      else show(page);
    } catch {
      // The browser then shows what went wrong.
      form.submit();
    }
  });
})();
