const ROWS_AT_ONCE = 200;
const filters = document.getElementById("filters");
const matrix = document.getElementById("matrix");
const moreButton = document.getElementById("more");
let matching = [];
let tableState = null;

function hasStatus(cell, wanted) {
  if (wanted === "unexpected") return UNEXPECTED.includes(cell.status);
  if (wanted === "flaky") return cell.flaky;
  return !wanted || cell.status === wanted || cell.change === wanted;
}

function searchable(row, cells) {
  const hints = cells.flatMap((cell) => [data.texts[cell.hint], data.texts[cell.noted]]);
  return [row.name, ...row.tags, data.texts[row.words], ...hints].join(" ").toLowerCase();
}

function shownColumns() {
  const wanted = filters.elements.on.value;
  return [...data.columns.keys()].filter((index) => !wanted || data.columns[index].label === wanted);
}

function tableRow(row, columns) {
  const cells = columns.map((index) => {
    const cell = row.cells[index];
    const link = { class: `pill ${cell.status}`, href: cellLink(row, index), title: data.texts[cell.hint] };
    const changed = data.hasBaseline && cell.change && cell.change !== "STILL_FAILING";
    const marks = [
      changed && html("sup", { title: "Changed since the baseline" }, "Δ"),
      "noted" in cell && html("sup", { title: data.texts[cell.noted] }, "†"),
    ];
    return html("td", {}, html("a", { ...link, tabindex: -1 }, statusWord(cell)), html("span", { class: "marks" }, marks));
  });
  const name = html("a", { href: linkTo({ case: row.name }) }, row.name);
  return html("tr", {}, html("th", { scope: "row" }, name), cells);
}

function showMoreRows() {
  const body = matrix.tBodies[0];
  const columns = shownColumns();
  const next = matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
  body.append(...next.map((row) => tableRow(row, columns)));
  moreButton.hidden = body.rows.length === matching.length;
  const part = moreButton.hidden ? "" : `, the first ${body.rows.length} shown`;
  document.getElementById("shown").textContent =
    `${matching.length} of ${data.rows.length} cases match${part}.`;
}

/** Redraw only if the filters changed, so that coming back from a case keeps the reader's place. */
function applyFilters() {
  const state = Object.fromEntries(new FormData(filters));
  if (linkTo(state) === tableState) return;
  tableState = linkTo(state);
  const words = state.q.toLowerCase().split(/\s+/).filter(Boolean);
  const columns = shownColumns();
  matching = data.rows.filter((row) => {
    const cells = columns.map((index) => row.cells[index]);
    if (state.tag && !row.tags.includes(state.tag)) return false;
    if (state.show && !cells.some((cell) => hasStatus(cell, state.show))) return false;
    const text = words.length ? searchable(row, cells) : "";
    return words.every((word) => text.includes(word));
  });
  [...matrix.tHead.rows[0].cells].slice(1).forEach((head, index) => (head.hidden = !columns.includes(index)));
  matrix.tBodies[0].replaceChildren();
  showMoreRows();
}

function showTable(state) {
  for (const field of filters.elements) {
    field.value = state.get(field.name) ?? "";
    if (field.selectedIndex === -1) field.selectedIndex = 0;
  }
  applyFilters();
}

function moveThroughTable(event) {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const cell = event.target.closest("tbody :is(td, th)");
  if (!move || !cell || event.altKey || event.metaKey) return;
  event.preventDefault();
  const row = matrix.tBodies[0].rows[cell.parentElement.sectionRowIndex + move[0]];
  row?.cells[cell.cellIndex + move[1]]?.querySelector("a").focus();
}

filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  applyFilters();
  history.replaceState(null, "", tableState);
});
moreButton.addEventListener("click", showMoreRows);
matrix.addEventListener("keydown", moveThroughTable);
