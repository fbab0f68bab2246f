// The menus and the Copy buttons of a funnel's page. A menu is a <details>, so it also opens without this.
"use strict";

document.addEventListener("click", async ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(target) || target.closest("a, button")) menu.open = false;
  }
  if (!target.matches("[data-copy]")) return;
  const code = target.previousElementSibling;
  target.dataset.label ??= target.textContent;
  getSelection().selectAllChildren(code);
  // The clipboard API is missing on plain HTTP.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  if (copied || document.execCommand("copy")) target.textContent = target.dataset.copy;
  setTimeout(() => (target.textContent = target.dataset.label), 2000);
});

document.addEventListener("focusin", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});

document.addEventListener("keydown", (event) => {
  const menu = event.target.closest(".menu");
  if (!menu) return;
  const items = [...menu.querySelectorAll("a, button")], at = items.indexOf(event.target);
  if (event.key === "Escape" && menu.open) {
    menu.open = false;
    menu.querySelector("summary").focus();
  } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    menu.open = true;
    items.at(event.key === "ArrowDown" ? (at + 1) % items.length : Math.max(at, 0) - 1)?.focus();
  } else return;
  event.preventDefault();
});
