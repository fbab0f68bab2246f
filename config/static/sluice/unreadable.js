"use strict";

// A browser posts a half-typed date, time or number as an empty field, so the server cannot refuse it. Empty often means
// "no limit": a replay would take every record. Our forms are `novalidate`, which turns the browser's own check off.
window.addEventListener("submit", (event) => {
  for (const field of event.target.elements) {
    if (!field.willValidate || !field.validity.badInput) continue;
    field.closest("details")?.setAttribute("open", "");
    // A field that the form's other choices have hidden is not used, and could not be corrected.
    if (!field.getClientRects().length) continue;
    event.preventDefault();
    event.stopPropagation();
    field.reportValidity();
    return;
  }
}, { capture: true });
