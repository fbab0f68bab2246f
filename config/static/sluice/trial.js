"use strict";

// Offers a recent record's fields under the setting that is being typed.
const offers = document.querySelector(".field-offers");
let typing = null;
document.addEventListener("focusin", ({ target }) => {
  if (!offers || target.closest("dialog") || !target.matches("[data-offers], .form-row .rows-editor textarea")) return;
  typing = target;
  target.closest(".form-row").append(offers);
  offers.hidden = false;
});
offers?.addEventListener("click", ({ target }) => {
  const { name, template } = target.dataset;
  if (!template) return;
  if (typing.matches("[data-names-field], input[data-offers=name]")) typing.value = name;
  else if (typing.matches("[data-offers=name]")) typing.value = `${typing.value.trim()}\n${name}`.trim();
  else typing.setRangeText(template, typing.selectionStart, typing.selectionEnd, "end");
  typing.focus();
});

// Tries the settings without leaving the page, so that nothing typed is lost.
document.querySelector("[data-try]").addEventListener("click", async ({ target: button }) => {
  const result = document.getElementById("tried");
  button.disabled = true;
  try {
    const reply = await fetch(button.dataset.try, { method: "POST", body: new FormData(button.form), redirect: "error" });
    if (!reply.ok) throw new Error(reply.statusText);
    result.innerHTML = await reply.text();
  } catch {
    result.textContent = button.dataset.failed;
  }
  button.disabled = false;
  result.scrollIntoView({ block: "nearest" });
});
