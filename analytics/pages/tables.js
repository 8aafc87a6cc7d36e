// <input data-filter="ID"> and <select data-filter="ID"> filter the rows of table ID, <output data-count="ID"> counts
// them, and a header of <table class="sortable"> sorts by its cells' data-value, or else by their text.
"use strict";

function filter(id) {
  const controls = [...document.querySelectorAll("[data-filter]")].filter((control) => control.dataset.filter === id);
  const words = controls.filter((c) => c.tagName === "INPUT").flatMap((c) => c.value.toLowerCase().split(/\s+/));
  const tags = controls.filter((c) => c.tagName === "SELECT" && c.value).map((c) => c.value);
  const rows = [...document.getElementById(id).tBodies[0].rows];
  for (const row of rows) {
    const text = (row.dataset.search ?? row.textContent).toLowerCase();
    const own = (row.dataset.tags ?? "").split(" ");
    row.hidden = !(words.every((word) => text.includes(word)) && tags.every((tag) => own.includes(tag)));
  }
  for (const output of document.querySelectorAll("[data-count]")) {
    if (output.dataset.count === id) output.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  }
}

function sort(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.getAttribute("aria-sort") === "descending" ? 1 : -1;
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    const text = cell.textContent.trim();
    return { row, text, value: Number(cell.dataset.value ?? text.replaceAll(",", "").replace("\u2212", "-")) };
  });
  const blank = (key) => Number.isNaN(key.value);
  keyed.sort((a, b) => blank(a) - blank(b) || sign * (blank(a) ? a.text.localeCompare(b.text) : a.value - b.value));
  body.append(...keyed.map((key) => key.row));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign === 1 ? "ascending" : "descending");
}

for (const control of document.querySelectorAll("[data-filter]")) {
  control.addEventListener("input", () => filter(control.dataset.filter));
  filter(control.dataset.filter);
}
for (const header of document.querySelectorAll("table.sortable thead th")) {
  header.tabIndex = 0;
  header.addEventListener("click", () => sort(header));
  header.addEventListener("keydown", (event) => event.key === "Enter" && sort(header));
}
