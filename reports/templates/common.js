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

function statusWord(cell) {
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
