"use strict";
// Sorts, filters and paginates each table. Only one page of rows is ever in the document, and only as text.

async function decompressCells(compressed) {
  const bytes = Uint8Array.from(atob(compressed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function createRowComparator(cells, isNumber, direction) {
  const compareText = new Intl.Collator("en", { numeric: true }).compare;
  const keys = isNumber ? cells.map((cell) => Number(cell.replaceAll(",", "").replace("inf", "Infinity"))) : cells;
  const compare = isNumber ? (a, b) => (a > b) - (a < b) : compareText;
  // Blank cells go last in both directions.
  return (a, b) => (cells[a] === "") - (cells[b] === "") || direction * compare(keys[a], keys[b]) || a - b;
}

async function initializeTable(container) {
  const columns = await decompressCells(container.dataset.cells);
  const headers = [...container.querySelectorAll("th")];
  const filter = container.querySelector("input");
  const [previous, next] = container.querySelectorAll("[data-page-step]");
  const pageSize = Number(container.dataset.pageSize);
  const order = columns[0].map((_, row) => row);
  let matches = order;
  let start = 0;
  let searchTexts;

  function renderPage() {
    const body = container.querySelector("tbody");
    body.replaceChildren();
    for (const row of matches.slice(start, start + pageSize)) {
      const tableRow = body.insertRow();
      columns.forEach((cells, column) =>
        Object.assign(tableRow.insertCell(), { className: headers[column].className, textContent: cells[row] }));
    }
    if (!filter) return;
    const end = Math.min(start + pageSize, matches.length);
    const [first, last, total] = [start + 1, end, matches.length].map((n) => n.toLocaleString("en"));
    container.querySelector(".count").textContent = end ? `${first} to ${last} of ${total}` : "No rows match";
    previous.disabled = start === 0;
    next.disabled = end === matches.length;
  }

  function applyFilter() {
    const query = filter ? filter.value.trim().toLowerCase() : "";
    if (query) {
      const textColumns = columns.filter((_, column) => headers[column].className === "text");
      searchTexts ??= columns[0].map((_, row) => textColumns.map((cells) => cells[row]).join("\n").toLowerCase());
    }
    matches = query ? order.filter((row) => searchTexts[row].includes(query)) : order;
    start = 0;
    renderPage();
  }

  headers.forEach((header, column) => header.addEventListener("click", () => {
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    order.sort(createRowComparator(columns[column], header.className === "number", direction));
    applyFilter();
  }));
  filter?.addEventListener("input", applyFilter);
  container.querySelectorAll("[data-page-step]").forEach((button) => button.addEventListener("click", () => {
    start += pageSize * button.dataset.pageStep;
    renderPage();
  }));
  applyFilter();
  container.classList.add("ready");
}

document.querySelectorAll(".data").forEach(initializeTable);
