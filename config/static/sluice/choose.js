"use strict";

// Narrows the list of kinds to those that have every typed word.
document.addEventListener("input", ({ target }) => {
  if (!target.matches(".kind-filter")) return;
  const words = target.value.toLowerCase().split(/\s+/);
  for (const group of document.querySelectorAll(".kind-group")) {
    for (const option of group.querySelectorAll("a")) {
      option.hidden = !words.every((word) => option.textContent.toLowerCase().includes(word));
    }
    group.hidden = !group.querySelector("a:not([hidden])");
  }
  document.getElementById("no-kind").hidden = Boolean(document.querySelector(".kind-group:not([hidden])"));
});

// Arrows go through what is left. Enter takes the first whose name matches, or else the first.
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(".kind-filter, .kind-group a")) return;
  const filter = document.querySelector(".kind-filter");
  const options = [...document.querySelectorAll(".kind-group a:not([hidden])")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], typed = filter.value.trim().toLowerCase();
  if (step) {
    const all = [filter, ...options];
    all[all.indexOf(event.target) + step]?.focus();
  } else if (event.key === "Enter" && event.target === filter && typed) {
    (options.find((each) => each.querySelector("strong").textContent.toLowerCase().includes(typed)) ?? options[0])?.click();
  } else return;
  event.preventDefault();
});
