// Sorts a table by the column whose heading was pressed.

const byText = new Intl.Collator("en", { numeric: true }).compare; // rank 2 before rank 10

/** Figures start with the largest, and text with A. A second press turns the order round. Empty cells stay last. */
function sortBy(heading) {
  const [body] = heading.closest("table").tBodies;
  const shown = body.querySelectorAll("tr:not(.more)").length;
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent, value: cell.querySelector("data")?.value };
  });
  const figures = rows.some(({ value }) => value);
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !figures;
  const compare = (a, b) => (figures ? a.value - b.value : byText(a.text, b.text)) * (ascending ? 1 : -1);
  const isEmpty = ({ text, value }) => !(figures ? value : text);
  rows.sort((a, b) => (isEmpty(a) || isEmpty(b) ? isEmpty(a) - isEmpty(b) : compare(a, b)));
  rows.forEach(({ row }, place) => body.appendChild(row).classList.toggle("more", place >= shown));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}
