const ROWS_AT_ONCE = 200;
const filters = document.getElementById("filters");
const matrix = document.getElementById("matrix");
const moreButton = document.getElementById("more");
const narrowed = document.getElementById("narrowed");
let matching = [];
let tableState = null;

function hasStatus(cell, wanted) {
  if (wanted === "unexpected") return UNEXPECTED.includes(cell.status);
  if (wanted === "flaky") return cell.flaky;
  return !wanted || cell.status === wanted || cell.change === wanted;
}

/** The filters that links from the other views set: by op and its outcome, or by a known cause. */
function isAmong(cell, { op, outcome, cause }) {
  if (cause && !data.shared[cell.causes]?.includes(cause)) return false;
  if (!op) return !outcome || cell.unexplained;
  const ops = data.shared[cell.ops];
  return Object.hasOwn(ops, op) && (!outcome || ops[op] === outcome);
}

function narrowing({ op, outcome, cause }) {
  const verbs = { fail: "fails", known: "has a known difference", pass: "passes", untested: "was not judged" };
  if (cause) return `Only cells with this known difference: ${cause}`;
  if (op) return outcome ? `Only cells in which ${op} ${verbs[outcome] ?? outcome}` : `Only cases that use ${op}`;
  return outcome && "Only cells that failed with no op at fault";
}

/** The columns in which the row meets every filter. */
function matchingColumns(row, columns, state) {
  if (state.tag && !row.tags.includes(state.tag)) return [];
  const own = state.q ? [row.name, ...row.tags, data.shared[row.words]].join(" ").toLowerCase() : "";
  const words = wordsOf(state.q).filter((word) => !own.includes(word));
  return columns.filter((index) => {
    const cell = row.cells[index];
    const hasWords = words.every((word) => data.shared[cell.words]?.includes(word));
    return hasWords && hasStatus(cell, state.show) && isAmong(cell, state);
  });
}

function tableRow({ row, hits }, columns) {
  const cells = columns.map((index) => {
    const cell = row.cells[index];
    const link = { class: pillClass(cell), href: cellLink(row, index), title: data.shared[cell.hint], tabindex: -1 };
    const changed = data.hasBaseline && cell.change && cell.change !== "STILL_FAILING";
    const marks = [
      changed && html("sup", { title: "Changed since the baseline" }, "Δ"),
      "noted" in cell && html("sup", { title: data.shared[cell.noted] }, "†"),
    ];
    const place = { "data-label": data.columns[index].label, class: hits.includes(index) ? "hit" : "dimmed" };
    return html("td", place, html("a", link, statusWord(cell)), html("span", { class: "marks" }, marks));
  });
  const name = html("a", { href: cellLink(row, gravestColumn(row, hits)) }, row.name);
  return html("tr", {}, html("th", { scope: "row" }, name), cells);
}

/** Returns the first row that it added. */
function showMoreRows() {
  const body = matrix.tBodies[0];
  const columns = shownColumns(filters.elements.on.value);
  const next = matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map((match) => tableRow(match, columns));
  body.append(...next);
  moreButton.hidden = body.rows.length === matching.length;
  const part = moreButton.hidden ? "" : `; the first ${body.rows.length} cases are shown`;
  const cells = matching.reduce((sum, { hits }) => sum + hits.length, 0);
  const where = tableState === "#" ? "" : `, in ${counted(cells, "cell")}`;
  document.getElementById("shown").textContent = `${matching.length} of ${data.rows.length} cases match${where}${part}.`;
  return next[0];
}

/** Redraw only if the filters changed, so that coming back from a case keeps the reader's place. */
function applyFilters() {
  const state = formState(filters);
  if (linkTo(state) === tableState) return;
  tableState = linkTo(state);
  const columns = shownColumns(state.on);
  matching = data.rows.map((row) => ({ row, hits: matchingColumns(row, columns, state) })).filter(({ hits }) => hits.length);
  narrowed.hidden = !narrowing(state);
  narrowed.firstChild.textContent = narrowing(state);
  [...matrix.tHead.rows[0].cells].slice(1).forEach((head, index) => (head.hidden = !columns.includes(index)));
  matrix.tBodies[0].replaceChildren();
  showMoreRows();
}

function showTable(state) {
  fillForm(filters, state);
  applyFilters();
}

function filtersEdited() {
  applyFilters();
  history.replaceState(null, "", tableState);
}

function clearNarrowing() {
  for (const field of filters.querySelectorAll("[type=hidden]")) field.value = "";
  filtersEdited();
  filters.elements.q.focus();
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
filters.addEventListener("input", filtersEdited);
narrowed.querySelector("button").addEventListener("click", clearNarrowing);
moreButton.addEventListener("click", () => showMoreRows().querySelector("a").focus());
matrix.addEventListener("keydown", moveThroughTable);
