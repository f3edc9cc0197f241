const DASHES = ["none", "7 4", "2 3", "10 3 2 3", "4 7", "14 4", "1 6"];

function seriesStyle(index, chosen) {
  return {
    class: `series hue${index % 5} ${chosen ? "chosen" : ""}`,
    "stroke-dasharray": DASHES[index % DASHES.length],
  };
}

/** About four round values that span low to high. */
function roundTicks(low, high, wholeNumbers) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = wholeNumbers ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const gap = wholeNumbers ? Math.max(1, round) : round;
  const first = Math.floor(low / gap);
  return Array.from({ length: Math.ceil(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

function partingRule(x, top, bottom) {
  return svg("line", { class: "parting", x1: x, x2: x, y1: top, y2: bottom });
}

function partingKey(step) {
  return html("span", {}, svg("svg", { width: 6, height: 14 }, partingRule(3, 0, 14)), `they part at step ${step}`);
}

/** One step makes no curve, so its values are listed. */
function valueList(title, series) {
  const rows = series.map(({ label, values }) => [label, figure(values[0], 7)]);
  return html("div", { class: "card scroll", tabindex: 0 }, plainTable([title, "Value"], rows, { class: "figures single" }));
}

/** Lines over the steps from `first`, with a rule at the step `partsAt`. A NaN or an infinity leaves a gap. */
function lineChart(title, series, { stride, chosen, log, first = 0, partsAt = null }) {
  if (series.length && series.every(({ values }) => values.length === 1)) return valueList(title, series);
  const lines = series.map(({ index, values }) => ({
    index,
    heights: values.map((value) => (log ? Math.log10(value) : Number(value))),
  }));
  const drawable = lines.flatMap((line) => line.heights).filter(Number.isFinite);
  if (!drawable.length) return null;

  const width = Math.min(560, innerWidth - 56);
  const [height, left, right, top, bottom] = [210, 54, 14, 8, 22];
  const ticks = roundTicks(Math.min(...drawable), Math.max(...drawable), log);
  if (log) {
    // Equal losses are common, and a log scale has no place for them: give zero a line of its own.
    ticks.unshift(2 * ticks[0] - ticks[1]);
    for (const line of lines) line.heights = line.heights.map((value) => (value === -Infinity ? ticks[0] : value));
  }
  const tickText = (tick) => (!log ? figure(tick, 5) : tick === ticks[0] ? "0" : `1e${tick}`);
  const lastStep = Math.max(...lines.map((line) => (line.heights.length - 1) * stride));
  const x = (step) => left + ((width - left - right) * step) / (lastStep || 1);
  const y = (value) => top + ((height - top - bottom) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);

  const rules = ticks.map((tick) => [
    svg("line", { class: "rule", x1: left, x2: width - right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, tickText(tick)),
  ]);
  const parting = partsAt !== null && partsAt >= first && partingRule(x(Math.min(partsAt - first, lastStep)), top, height - bottom);
  const steps = roundTicks(0, lastStep || 1, true)
    .filter((step) => step <= lastStep)
    .map((step) => svg("text", { x: x(step), y: height - 4, "text-anchor": "middle" }, step ? `${first + step}` : `step ${first}`));
  const paths = lines.map(({ index, heights }) => {
    const style = seriesStyle(index, index === chosen);
    const drawn = heights.map(Number.isFinite);
    const moves = [];
    const dots = [];
    heights.forEach((value, at) => {
      if (!drawn[at]) return;
      moves.push(`${drawn[at - 1] ? "L" : "M"}${x(at * stride)} ${y(value)}`);
      if (!drawn[at - 1] && !drawn[at + 1]) dots.push(svg("circle", { ...style, cx: x(at * stride), cy: y(value), r: 1.5 }));
    });
    return [svg("path", { ...style, d: moves.join("") }), dots];
  });
  const keys = series.map(({ index, label, values }) => {
    const sample = svg("path", { ...seriesStyle(index, index === chosen), d: "M0 4H28" });
    const odd = values.find((value) => !Number.isFinite(Number(value)));
    const remark = odd ? ` (reaches ${odd})` : "";
    return html("span", {}, svg("svg", { width: 28, height: 8 }, sample), label + remark);
  });
  const frame = { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return html(
    "div",
    { class: "card padded" },
    html("h3", {}, title),
    svg("svg", frame, rules, steps, parting, paths),
    html("p", { class: "chips legend" }, keys, parting && partingKey(partsAt)),
  );
}

/** A heat map's character is its ratio rounded up on a log scale; level 0 is a ratio of 1. */
function levelOf(character) {
  return character === " " ? null : character.charCodeAt(0) - "0".charCodeAt(0) + data.levels.lowest;
}

function levelText(level) {
  if (level === null) return "not judged";
  const { perDecade, highest } = data.levels;
  const bound = (at) => figure(10 ** (at / perDecade));
  return level > 0 ? `> ${bound(Math.min(level, highest) - 1)}` : `≤ ${bound(level)}`;
}

function levelStyle(level) {
  if (level === null) return { class: "unjudged" };
  if (level > 0) return { class: "over" };
  return { class: "level", style: `--share: ${4 + 80 * (1 - level / data.levels.lowest)}%` };
}

function heatMap(phase, { nodes, span, rows }, steps) {
  const width = Math.max(1, ...rows.map((row) => row.length));
  const stepsOf = (column) => {
    const first = column * span;
    const last = Math.min(first + span, steps > first ? steps : Infinity) - 1;
    return first === last ? `step ${first}` : `steps ${first}–${last}`;
  };
  const body = nodes.map((node, at) => {
    const levels = [...rows[at].padEnd(width)].map(levelOf);
    const judged = levels.filter((level) => level !== null);
    const cells = levels.map((level, column) =>
      html("td", { ...levelStyle(level), title: `${node}, ${stepsOf(column)}: ${levelText(level)}` }),
    );
    const worst = judged.length ? levelText(Math.max(...judged)) : "–";
    return html("tr", {}, html("th", { scope: "row" }, node), cells, html("td", {}, worst));
  });
  const ends = [stepsOf(0), width > 1 && stepsOf(width - 1)].filter(Boolean);
  const range = html("div", { class: "ends" }, ends.map((text) => html("span", {}, text)));
  const head = html("tr", {}, html("th", {}, "node"), html("th", { colspan: width }, range), html("th", {}, "worst"));
  const table = html("table", { class: "heat", "aria-label": phase }, html("thead", {}, head), html("tbody", {}, body));
  return html("div", { class: "card padded" }, html("h3", {}, phase[0].toUpperCase() + phase.slice(1)), table);
}

function heatLegend() {
  const { lowest, perDecade } = data.levels;
  const keys = [lowest, -2 * perDecade, 0, 1, null].map((level) => {
    const style = levelStyle(level);
    const text = level > 0 ? "over the allowance" : levelText(level);
    return html("span", {}, html("span", { ...style, class: `key ${style.class}` }), text);
  });
  return html("p", { class: "chips legend" }, keys);
}
