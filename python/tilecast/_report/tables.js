// Tables of any length: sorted by a click, or folded as a tree. A column has a `title`, and either the `text` of a row
// or a way to `fill` its cell. With a `value` it can be sorted by.

const ROWS_AT_A_TIME = 200;
const ROWS_AT_FIRST = 40;
const OPEN_ROWS = 24;

const figureColumn = (title, value, text = figure) => ({ title, value, text: (row) => text(value(row)), style: "figure" });
const wordColumn = (title, value) => ({ title, value, text: value, style: "word" });

// The module goes into an attribute, which the style shows, so that a copy of the cell gives the layer's name alone.
function appendLayer(cell, name, module) {
  appendName(cell, name);
  if (!name.replaceAll("/", ".").includes(module)) cell.dataset.module = module;
}

// A bar of this part of the cell's width. A signed one starts in the middle.
function appendBar(cell, part, isSigned = false) {
  const bar = append(append(cell, "div", "", "bar"), "div", "", isSigned && part > 0 ? "worse" : "");
  const width = Math.min(Math.abs(part), 1) * (isSigned ? 50 : 100);
  Object.assign(bar.style, { width: `${width}%`, marginLeft: `${isSigned ? (part > 0 ? 50 : 50 - width) : 0}%` });
}

// Returns the header's cells, and a function that shows some rows.
function emptyTable(parent, columns) {
  parent.replaceChildren();
  const table = append(append(parent, "div", "", "scrolls"), "table");
  const [header, body] = [append(append(table, "thead"), "tr"), append(table, "tbody")];
  const more = append(append(parent, "p"), "button", "Show more");
  let shown = ROWS_AT_FIRST;
  function draw(rows, atLeast = 0) {
    shown = Math.max(shown, atLeast);
    body.replaceChildren();
    for (const row of rows.slice(0, shown)) {
      const line = append(body, "tr");
      for (const { text, fill, style } of columns) {
        const cell = append(line, "td", text?.(row), style);
        fill?.(cell, row);
      }
    }
    more.parentElement.hidden = rows.length <= shown;
    more.onclick = () => draw(rows, Math.max(ROWS_AT_A_TIME, 4 * shown));
  }
  return { cells: columns.map(({ style }) => append(header, "th", "", style)), draw };
}

// `words` gives the text of a row in which the `filter` input searches.
function showSortable(parent, rows, columns, { sortBy, filter, words }) {
  const table = emptyTable(parent, columns);
  let [sorted, sign] = [columns.find(({ title }) => title === sortBy), -1];
  function draw() {
    const wanted = filter.value.toLowerCase();
    const kept = rows.filter((row) => words(row).toLowerCase().includes(wanted));
    const { value } = sorted;
    table.draw(kept.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b)))));
    table.cells.forEach((cell, at) => (cell.ariaSort = columns[at] !== sorted ? null : sign > 0 ? "ascending" : "descending"));
  }
  columns.forEach((column, at) => {
    if (!column.value) return;
    append(table.cells[at], "button", column.title).addEventListener("click", () => {
      [sorted, sign] = [column, column === sorted ? -sign : column.style === "figure" ? -1 : 1];
      draw();
    });
  });
  filter.oninput = draw;
  draw();
}

// Each row has a `name` and a `depth`, and comes before those inside it. As many levels start open as fit a screen.
function showTree(parent, title, rows, columns, onLeaf) {
  const counts = [];
  for (const { depth } of rows) counts[depth] = (counts[depth] ?? 0) + 1;
  let [levels, total] = [0, counts[0]];
  while (levels + 1 < counts.length && (total += counts[levels + 1]) <= OPEN_ROWS) ++levels;
  rows.forEach((row, at) => {
    row.hasChildren = rows[at + 1]?.depth > row.depth;
    row.isOpen ??= row.depth < levels;
  });

  function fill(cell, row) {
    cell.style.paddingLeft = `${8 + 16 * row.depth}px`;
    const holder = append(cell, row.hasChildren || onLeaf ? "button" : "div", "", "twig");
    appendName(holder, row.name);
    if (row.hasChildren) holder.ariaExpanded = String(row.isOpen);
    holder.onclick = () => {
      if (!row.hasChildren) return onLeaf?.(row);
      const line = cell.parentElement.sectionRowIndex;
      row.isOpen = !row.isOpen;
      draw(line + ROWS_AT_A_TIME);
      parent.querySelectorAll(".twig")[line].focus({ preventScroll: true });
    };
  }
  const all = [{ title, fill }, ...columns];
  const table = emptyTable(parent, all);
  all.forEach((column, at) => (table.cells[at].textContent = column.title));
  function draw(atLeast) {
    let closedAt = Infinity;
    const isShown = (row) => {
      if (row.depth > closedAt) return false;
      closedAt = row.isOpen ? Infinity : row.depth;
      return true;
    };
    table.draw(rows.filter(isShown), atLeast);
  }
  draw();
}
