// A busy day's deliveries take a while to count, so they follow the page.
const uncounted = [...document.querySelectorAll("#today [data-funnel]")];
if (uncounted.length) {
  const query = new URLSearchParams(uncounted.map((cell) => ["funnel", cell.dataset.funnel]));
  fetch(`${document.getElementById("today").dataset.counts}?${query}`)
    .then((response) => response.json())
    .catch(() => ({}))
    .then((counts) => uncounted.forEach((cell) => (cell.textContent = counts[cell.dataset.funnel] ?? "?")));
}
