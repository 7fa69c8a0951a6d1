"use strict";

// Without this script the table still shows every row, by layer.
const table = document.getElementById("overview");
if (table) {
  const rows = [...table.tBodies[0].rows];
  const headers = [...table.tHead.rows[0].cells];
  const methodFilter = document.getElementById("method-filter");
  const layerFilter = document.getElementById("layer-filter");

  const sortByColumn = (header) => {
    const opposite = { ascending: "descending", descending: "ascending" };
    const order = opposite[header.getAttribute("aria-sort")] ?? header.dataset.first;
    const sign = order === "ascending" ? 1 : -1;
    const parse = header.cellIndex === 0 ? String : Number;
    const cells = rows.map((row) => ({ row, value: parse(row.cells[header.cellIndex].dataset.value) }));
    // Rows without a value (NaN) sort last in both orders.
    cells.sort(
      (a, b) =>
        Number.isNaN(a.value) - Number.isNaN(b.value) || sign * ((a.value > b.value) - (a.value < b.value)),
    );
    table.tBodies[0].append(...cells.map((cell) => cell.row));
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    table.parentElement.scrollTop = 0;
  };

  const filterRows = () => {
    for (const row of rows) {
      const isOtherMethod = methodFilter.value !== "" && row.dataset.method !== methodFilter.value;
      row.hidden = isOtherMethod || (layerFilter.value === "featured" && !("featured" in row.dataset));
    }
    const visibleCount = rows.filter((row) => !row.hidden).length;
    document.getElementById("row-count").textContent = `${visibleCount} of ${rows.length} rows`;
  };

  for (const header of headers) header.addEventListener("click", () => sortByColumn(header));
  for (const select of [methodFilter, layerFilter]) select.addEventListener("change", filterRows);
  // Selecting a method clears the layer filter.
  methodFilter.addEventListener("input", () => {
    if (methodFilter.value !== "") layerFilter.value = "";
  });
  document.getElementById("filters").hidden = false;
  filterRows();
}
