"use strict";

// Narrows the list of kinds to those that have every typed word.
document.querySelector(".kind-filter").addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const group of document.querySelectorAll(".kind-group")) {
    for (const option of group.querySelectorAll("a")) {
      option.hidden = !words.every((word) => option.textContent.toLowerCase().includes(word));
    }
    group.hidden = !group.querySelector("a:not([hidden])");
  }
  document.getElementById("no-kind").hidden = Boolean(document.querySelector(".kind-group:not([hidden])"));
});
