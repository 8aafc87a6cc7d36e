// Saves what a page shows. Each <table data-save="NAME"> gets a button that writes its visible rows as CSV.
"use strict";

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function button(text, onclick, ariaLabel = null) {
  return Object.assign(element("button", "", text), { type: "button", onclick, ariaLabel });
}

function fileName(source, name, suffix) {
  const subject = source.closest("[data-subject]")?.dataset.subject;
  return `${[subject, name].filter(Boolean).join("-").replace(/[^\w.-]+/g, "-")}.${suffix}`;
}

function download(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// A spreadsheet computes a cell that starts with a sign, and reformats one that starts with a digit, such as phecode
// 008. In some countries it also starts a new cell after each semicolon. An apostrophe keeps all of them text.
function csvField(text, isNumeric) {
  const number = text.replaceAll(",", "").replace("\u2212", "-").replace(/^\+/, "");
  if (isNumeric && /^-?\d+(\.\d+)?%?$/.test(number)) return number;
  if (isNumeric && text === "\u2013") return "";
  const risky = isNumeric ? /^(?=[=+\-@\uff00-\uffef])/ : /^(?=[^\p{L}])/u;
  return `"${text.replace(risky, "'").replace(/;(?=\s*[=+\-@"])/g, ";'").replaceAll('"', '""')}"`;
}

// A cell's <small> part, such as an interval, gets a column of its own, named by the heading's data-detail.
function csvOf(table) {
  const tidy = (nodes) => nodes.map((node) => node.textContent).join("").replace(/\s+/g, " ").trim();
  const part = (cell, isDetail) => tidy([...(cell?.childNodes ?? [])].filter((node) => (node.nodeName === "SMALL") === isDetail));
  const headings = [...table.tHead.rows[0].cells], rows = [...table.tBodies[0].rows].filter((row) => !row.hidden);
  const columns = headings.flatMap((heading, place) => {
    const name = tidy([heading]), isNumeric = heading.classList.contains("num");
    const column = (title, isDetail) => [csvField(title), ...rows.map((row) => csvField(part(row.cells[place], isDetail), isNumeric))];
    const hasDetail = rows.some((row) => row.cells[place]?.querySelector("small"));
    const detail = heading.dataset.detail ?? `${name}: ${isNumeric ? "95% interval" : "detail"}`;
    return [column(name, false), ...(hasDetail ? [column(detail, true)] : [])];
  });
  return `\ufeff${columns[0].map((_, line) => `${columns.map((column) => column[line]).join(",")}\r\n`).join("")}`;
}

function offerTables(root) {
  for (const table of root.querySelectorAll("table[data-save]")) {
    const bar = element("div", "bar below");
    bar.append(button("Save CSV", () => download(fileName(table, table.dataset.save, "csv"), "text/csv", csvOf(table))));
    table.closest(".scroll").after(bar);
  }
}

offerTables(document);
