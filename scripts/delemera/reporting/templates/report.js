const table = document.getElementById("scene-table");
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const compare = heading.classList.contains("text") ? collator.compare : (a, b) => a - b;
  const keyed = rows.map((row) => [row.cells[heading.cellIndex].textContent, row]);
  // Empty cells go last, whichever the direction.
  keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
}

function filterBy(text) {
  const wanted = text.trim().toLowerCase();
  for (const row of rows) {
    row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${rows.length} scenes`;
}

headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
document.getElementById("filter").addEventListener("input", (event) => filterBy(event.target.value));
