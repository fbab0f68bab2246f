"use strict";

document.querySelector("[data-tick-page]")?.addEventListener("change", ({ target }) => {
  target.form.querySelectorAll("[name=ticked]").forEach((box) => (box.checked = target.checked));
});
