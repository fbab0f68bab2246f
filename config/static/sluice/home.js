// A busy day's outcomes take a while to count, so their rows follow the page.
const table = document.getElementById("today");
for (const row of table?.querySelectorAll("tr[data-uncounted]") ?? []) {
  fetch(`${table.dataset.counts}?rows&funnel=${row.dataset.uncounted}`)
    .then((response) => (response.ok && !response.redirected ? response.text() : Promise.reject()))
    .then((counted) => (row.outerHTML = counted))
    .catch(() => row.querySelectorAll(".uncounted").forEach((cell) => (cell.textContent = "?")));
}
