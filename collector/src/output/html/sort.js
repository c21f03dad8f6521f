// Sorts a table by the column whose heading is pressed; a second press reverses the order.
"use strict";

/**
 * @param {HTMLTableCellElement} heading
 * @returns {void}
 */
function sortBy(heading) {
  const table = heading.closest("table");
  if (!table) return;
  const numeric = heading.classList.contains("n");
  const current = heading.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : numeric;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const body = table.tBodies[0];
  const entries = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    const text = cell.textContent || "";
    // An address has no value beside its text, which reads as a number.
    return { row, text, value: Number(cell.dataset.v || text) };
  });
  const collator = new Intl.Collator(undefined, { numeric: true });
  const direction = descending ? -1 : 1;
  entries.sort((a, b) => {
    // What was not measured goes last in either order.
    const unmeasured = Number(Number.isNaN(a.value)) - Number(Number.isNaN(b.value));
    const byValue = numeric && (unmeasured || direction * (a.value - b.value));
    return byValue || direction * collator.compare(a.text, b.text);
  });
  body.replaceChildren();
  for (const { row } of entries) body.append(row);
}

for (const heading of document.querySelectorAll("th")) {
  const button = heading.querySelector("button");
  if (button) button.addEventListener("click", () => sortBy(heading));
}
