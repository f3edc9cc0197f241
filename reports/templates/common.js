const data = JSON.parse(document.getElementById("data").textContent);
const UNEXPECTED = ["fail", "unjudged", "crash", "timeout", "error", ...(data.strict ? ["known"] : [])];

/** Strings among the children become text nodes, so users' text is never parsed as markup. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function linkTo(state) {
  return "#" + new URLSearchParams(Object.entries(state).filter(([, value]) => value));
}

function cellLink(row, index) {
  const { adapter, device } = data.columns[index];
  return linkTo({ case: row.name, adapter, device });
}

function formState(form) {
  return Object.fromEntries(new FormData(form));
}

function fillForm(form, state) {
  for (const field of form.elements) {
    field.value = state.get(field.name) ?? "";
    if (field.selectedIndex === -1) field.selectedIndex = 0;
  }
}

function wordsOf(query) {
  return query.toLowerCase().split(/\s+/).filter(Boolean);
}

function shownColumns(label) {
  return [...data.columns.keys()].filter((index) => !label || data.columns[index].label === label);
}

/** Of these columns, the one with the most to tell. */
function gravestColumn(row, columns) {
  const tests = [
    (cell) => UNEXPECTED.includes(cell.status),
    (cell) => cell.blocks,
    (cell) => cell.status === "known",
    (cell) => cell.status === "pass",
  ];
  return tests.flatMap((test) => columns.filter((index) => test(row.cells[index])))[0] ?? columns[0];
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function pillClass(cell) {
  return `pill ${cell.status} ${cell.change === "LOST" ? "lost" : ""}`;
}

function statusWord(cell) {
  if (cell.change === "LOST" && cell.status === "untested") return "no longer run";
  return cell.status + (cell.flaky ? " (flaky)" : cell.partial ? " (in part)" : "");
}

function figure(value, digits = 2) {
  if (value === null || value === undefined) return "–";
  const number = Number(value);
  if (number === 0 || !Number.isFinite(number)) return String(number);
  const size = Math.abs(number);
  const rounded = Number(number.toPrecision(digits));
  return size < 1e-3 || size >= 1e5 ? rounded.toExponential().replace("+", "") : String(rounded);
}

function tagsOf(texts) {
  return texts.filter(Boolean).map((text) => html("span", { class: "tag" }, text));
}

function plainTable(heads, rows, attributes = {}) {
  const head = html("tr", {}, heads.map((text) => html("th", { scope: "col" }, text)));
  const body = rows.map(([first, ...rest]) =>
    html("tr", {}, html("th", { scope: "row" }, first), rest.map((content) => html("td", {}, content))),
  );
  return html("table", attributes, html("thead", {}, head), html("tbody", {}, body));
}

function titled(title, ...parts) {
  const present = parts.flat().filter(Boolean);
  return present.length ? [html("h2", {}, title), present] : null;
}

function tableCard(heads, rows, name) {
  return html("div", { class: "card scroll tall", tabindex: 0 }, plainTable(heads, rows, { class: name }));
}
