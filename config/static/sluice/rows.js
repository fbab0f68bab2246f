"use strict";

// Adds and removes the rows of a row editor.
document.addEventListener("click", (event) => {
  const body = event.target.closest(".rows-editor")?.querySelector("tbody");
  if (!body) return;
  const emptyCopy = (row) => {
    const copy = row.cloneNode(true);
    copy.querySelectorAll("input, textarea").forEach((cell) => (cell.value = ""));
    copy.querySelectorAll("select").forEach((cell) => (cell.selectedIndex = 0));
    return copy;
  };
  if (event.target.matches("[data-add-row]")) {
    body.appendChild(emptyCopy(body.lastElementChild)).querySelector("input, textarea").focus();
  } else if (event.target.matches("[data-remove-row]")) {
    const row = event.target.closest("tr");
    if (body.children.length === 1) body.append(emptyCopy(row));
    row.remove();
  }
});
