const OPEN_ROWS = 30;

/** The parts that only a cell of the user's own script or models has. */
function programParts(cell, status) {
  return [
    titled("Losses", cell.against && bothLosses(cell.against)),
    titled("Modules", cell.modules && moduleTree(cell, status)),
    titled("Calls not judged", cell.unjudged_calls && unjudgedCalls(cell.unjudged_calls)),
    titled("Remarks", cell.remarks && remarkList(cell.remarks)),
    titled("What was checked", scopeCard(cell)),
    titled("Pairing", cell.against?.pairing.length > 0 && pairingTable(cell.against.pairing)),
  ];
}

function sourceLines({ source, other_source }) {
  const lines = [
    source && html("div", {}, "At ", html("code", {}, source)),
    other_source && html("div", {}, "In the reference, at ", html("code", {}, other_source)),
  ];
  return (source || other_source) && html("div", { class: "sources" }, lines);
}

function bothLosses({ losses, gaps, steps, stride, first_step, parts_at }) {
  const series = ["reference", "under test"].map((label, index) => ({ index, label, values: losses[index] }));
  const options = { stride, first: first_step, partsAt: parts_at, chosen: 0 };
  const difference = [{ index: 1, label: "under test", values: gaps }];
  const charts = [
    lineChart(stride > 1 ? `Loss, every ${stride} steps` : "Loss", series.filter(({ values }) => values.length), options),
    gaps.length > 0 && lineChart("Relative difference of the losses", difference, { ...options, log: true }),
  ].filter(Boolean);
  const story = [
    parts_at !== null && `The two part at step ${parts_at}.`,
    steps[0] > 0 && steps[0] !== steps[1] && `The reference has losses for ${counted(steps[0], "step")}, and the one under test for ${steps[1]}.`,
  ].filter(Boolean);
  return charts.length > 0 && [story.length > 0 && html("p", {}, story.join(" ")), html("div", { class: "panels" }, charts)];
}

function depthOf(path) {
  return path ? path.split(".").length : 0;
}

function findingButton(position, findings, status) {
  const { known, op, phase } = findings[position];
  const tone = known || status === "known" ? "known" : "fail";
  const button = html("button", { type: "button", class: `pill ${tone}` }, `enters here: ${op}, ${phase}`);
  button.addEventListener("click", () => document.getElementById(`finding-${position}`).focus());
  return button;
}

/** The rows come in order, each module before those inside it. A large tree opens only on the way to a finding. */
function moduleTree({ modules, findings }, status) {
  const toggles = modules.map(({ path, has_finding_inside }, at) => {
    if (depthOf(modules[at + 1]?.path) <= depthOf(path)) return null;
    const isOpen = has_finding_inside || !path || modules.length <= OPEN_ROWS;
    return html("button", { type: "button", class: "toggle", "aria-expanded": String(isOpen), "aria-label": `Inside ${path || "the model"}` });
  });
  const rows = modules.map((module, at) => [
    html(
      "div",
      { class: "module", style: `--depth: ${depthOf(module.path)}`, title: module.path },
      toggles[at] ?? html("span", { class: "toggle" }),
      html(
        "div",
        { class: "chips" },
        html("span", { class: module.has_finding_inside && "on-the-way" }, module.path.split(".").at(-1) || "the model"),
        tagsOf([module.type, module.reference && module.reference !== module.path && `reference: ${module.reference}`]),
        module.enters.map((position) => findingButton(position, findings, status)),
      ),
    ),
    module.judged.toLocaleString("en"),
    module.not_judged ? html("b", {}, module.not_judged.toLocaleString("en")) : "0",
    html("span", { class: Number(module.worst_ratio) > 1 && "on-the-way" }, figure(module.worst_ratio)),
  ]);
  const card = tableCard(["Module", "Calls judged", "Not judged", "Worst ratio"], rows, "modules");
  const fold = () => {
    let closedAt = Infinity;
    [...card.querySelector("tbody").rows].forEach((row, at) => {
      const depth = depthOf(modules[at].path);
      row.hidden = depth > closedAt;
      if (!row.hidden) closedAt = toggles[at]?.ariaExpanded === "false" ? depth : Infinity;
    });
  };
  for (const toggle of toggles.filter(Boolean)) {
    toggle.addEventListener("click", () => {
      toggle.ariaExpanded = String(toggle.ariaExpanded === "false");
      fold();
    });
  }
  fold();
  return [html("p", { class: "quiet" }, "A row includes the modules inside it. A ratio is error over allowance."), card];
}

function unjudgedCalls(entries) {
  const rows = entries
    .toSorted((a, b) => b.calls - a.calls)
    .map((entry) => [entry.name, entry.calls.toLocaleString("en"), [entry.reason, sourceLines(entry)]]);
  return tableCard(["Name", "Calls", "Why not"], rows, "calls");
}

function remarkList(remarks) {
  const items = remarks.map((remark) => {
    const facts = tagsOf([remark.kind.replaceAll("_", " "), remark.size !== null && `size ${figure(remark.size)}`]);
    return html("li", {}, html("div", { class: "chips" }, facts), html("p", {}, remark.message), sourceLines(remark));
  });
  return [html("p", { class: "quiet" }, "These do not fail the run."), html("ul", { class: "card list remarks" }, items)];
}

function scopeCard({ against, scope = {}, inputs = [] }) {
  const facts = [
    ...(against ? [["Reference", against.name]] : []),
    ...Object.entries(scope),
    ...inputs.map(({ name, description }) => [html("code", {}, name), description]),
  ];
  const entries = facts.map(([heading, text]) => [html("dt", {}, heading), html("dd", {}, text)]);
  return facts.length > 0 && html("dl", { class: "card padded scope" }, entries);
}

/** Weights with no counterpart come first. */
function pairingTable(pairs) {
  const isAlone = ({ reference, name }) => reference === null || name === null;
  const [alone, paired] = [pairs.filter(isAlone), pairs.filter((pair) => !isAlone(pair))];
  const none = () => html("span", { class: "pill untested" }, "none");
  const rows = [...alone, ...paired].map((pair) => [
    pair.reference ?? none(),
    pair.name ?? none(),
    pair.conversion || (isAlone(pair) ? "" : "as it is"),
  ]);
  const tally = `${counted(paired.length, "pair")} of weights, and ${alone.length} with no counterpart.`;
  return [html("p", { class: "quiet" }, tally), tableCard(["Reference", "Under test", "Conversion"], rows, "pairing")];
}
