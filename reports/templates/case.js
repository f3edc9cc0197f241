const CHECKS = {
  expect: "the case's expected values",
  plain: "the run without recording",
  twin: "bit-for-bit check",
  comparison: "direct comparison",
  maths: "the exact maths of both sides",
  precision: "each side against its exact maths",
};
const UNEXPLAINED = { fault: "The run did not finish" };
const unpacked = new Map();

function unpackBlock(index) {
  if (!unpacked.has(index)) {
    const bytes = Uint8Array.from(atob(data.blocks[index]), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    unpacked.set(index, new Response(stream).json());
  }
  return unpacked.get(index);
}

function commandBox(command) {
  const text = html("pre", { tabindex: 0, "aria-label": "The command that repeats this cell" }, command);
  const button = html("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    // Where the clipboard is refused, the selection is left for the reader to copy.
    getSelection().selectAllChildren(text);
    await navigator.clipboard.writeText(command);
    button.textContent = "Copied";
  });
  return html("div", { class: "command" }, text, button);
}

function outcomeCard(column, status, cell, change) {
  const facts = [
    cell?.framework_version && `version ${cell.framework_version}`,
    cell?.seconds && `${cell.seconds} s`,
    cell?.cached && "from the cache",
    cell?.worst_ratio != null && `largest passing error: ${figure(cell.worst_ratio)} of its allowance`,
  ];
  const reason = cell ? cell.own_reason && cell.reason : `This case did not run on ${column.label}.`;
  const news = change && !(cell?.reason && change.message === cell.reason) && change.message;
  return html(
    "div",
    { class: "card padded outcome" },
    html("h3", { class: "chips" }, `${column.label}: ${statusWord(status)}`, tagsOf(facts)),
    change && html("p", {}, html("b", {}, "Since the baseline: "), `${change.kind} (${change.transition})`, news && `: ${news}`),
    reason && html("p", { class: "prose" }, reason),
    cell?.fixed.length > 0 && html("p", {}, html("b", {}, "Fixed: "), `an earlier release shows ${cell.fixed.join(", ")} here.`),
    status.flaky && html("p", {}, "The failure did not repeat when the cell ran again."),
    cell?.stderr && html("details", { open: "" }, html("summary", {}, "End of standard error"), html("pre", { tabindex: 0 }, cell.stderr)),
    cell?.command && commandBox(cell.command),
  );
}

function findingCard(finding, status, position) {
  const { known, worst, also } = finding;
  const facts = [
    finding.stage,
    `step ${finding.step}`,
    finding.node && `${finding.node} (${finding.op})`,
    finding.phase,
    finding.ratio && `${figure(finding.ratio, 3)}× the allowance${finding.rerun ? " of the float64 rerun" : ""}`,
    finding.steps > 1 && `in ${finding.steps} steps`,
    CHECKS[finding.check],
  ];
  const source = known?.href ? html("a", { href: known.href, rel: "noreferrer" }, known.link) : known?.link;
  const elements = plainTable(["Index", "Value", "Expected", "Error", "Allowance"], worst, { class: "figures" });
  return html(
    "article",
    { class: `card padded finding ${known || status === "known" ? "known" : "fail"}`, id: `finding-${position}`, tabindex: -1 },
    html("h3", {}, finding.cause ? `Cause: ${finding.cause}` : UNEXPLAINED[finding.check] ?? "Cause unknown"),
    html("p", { class: "chips" }, tagsOf(facts)),
    html("p", { class: "prose" }, finding.sentence.replace(` Cause: ${finding.cause}.`, "")),
    sourceLines(finding),
    finding.other_nodes.length > 0 && html("p", {}, `The same fault is in ${finding.other_nodes.join(", ")}.`),
    also.length > 0 && html("p", { class: "quiet" }, `The same cause spoils ${also.join(", ")}.`),
    known && html("p", {}, html("b", {}, "Known as "), html("code", {}, known.id), ` ${known.reason} `, source),
    known?.fixed_in && html("p", {}, `It is fixed in ${known.fixed_in}.`),
    known?.new_version && html("p", { class: "quiet" }, "This version is newer than any release tried. It behaves as recorded."),
    worst.length > 0 &&
      html(
        "details",
        { open: position === 0 && "" },
        html("summary", {}, `Worst elements of ${finding.tensor}${finding.rerun ? ", in the float64 rerun" : ""}`),
        html("div", { class: "scroll", tabindex: 0 }, elements),
      ),
  );
}

function comparisonsCard(comparisons) {
  if (!comparisons.length) return null;
  const rows = comparisons.map(({ description, detail, passed, tolerance, largest_difference }) => [
    [description, detail && html("div", { class: "quiet" }, detail)],
    html("span", { class: `pill ${passed ? "pass" : "fail"}` }, passed ? "holds" : "fails"),
    tolerance,
    figure(largest_difference, 3),
  ]);
  return tableCard(["Comparison", "Outcome", "Tolerance", "Largest difference"], rows, "comparisons");
}

function countsCard(rows) {
  return rows.length > 0 && tableCard(["Phase", "Judged", "Not judged", "Why not"], rows, "counts");
}

/** A finding's figures may be from another run than the maps, with other errors and allowances. */
function heatSource({ findings }, dtype) {
  const others = [
    findings.some(({ rerun }) => rerun) && "the float64 rerun, whose allowance is far smaller",
    findings.some(({ check }) => check === "plain") && CHECKS.plain,
    findings.some(({ check }) => ["expect", "comparison", "twin"].includes(check)) && "a check with its own tolerance",
  ].filter(Boolean);
  const rest = others.length ? ` Some figures under Findings are from ${others.join(", or from ")}.` : "";
  return html("p", { class: "quiet heat-source" }, `The maps show the recorded run${dtype ? `, in ${dtype}` : ""}.${rest}`);
}

function heatMaps(cell, steps, dtype) {
  // A phase with a finding comes first.
  const blamed = ([phase]) => cell.findings.some((finding) => finding.phase === phase);
  const phases = Object.entries(cell.heat).sort((a, b) => blamed(b) - blamed(a));
  const maps = phases.map(([phase, heat]) => heatMap(phase, heat, steps));
  return maps.length ? [heatSource(cell, dtype), heatLegend(), html("div", { class: "panels" }, maps)] : null;
}

function curves(view, chosen) {
  const seriesOf = (field) =>
    view.cells
      .map((cell, index) => ({ index, label: data.columns[index].label, values: cell?.[field] ?? [] }))
      .filter(({ values }) => values.length);
  const { stride } = view;
  const against = data.columns[view.reference]?.label;
  const charts = [
    lineChart(stride > 1 ? `Loss, every ${stride} steps` : "Loss", seriesOf("losses"), { stride, chosen }),
    lineChart(`Relative difference from ${against}'s loss`, seriesOf("gaps"), { stride, chosen, log: true }),
  ].filter(Boolean);
  return charts.length ? html("div", { class: "panels" }, charts) : null;
}

function driftCard({ cells, reference, nudge }) {
  const beside = (drift, field) => {
    const times = drift[field] / nudge?.[field];
    return figure(drift[field]) + (times > 0 && Number.isFinite(times) ? `  (${figure(times)}× the nudge)` : "");
  };
  const rows = cells.flatMap((cell, index) => {
    const drift = cell?.drift;
    if (!drift) return [];
    const figures = ["loss", "parameters"].map((field) => (drift.sameBits ? "bit for bit" : beside(drift, field)));
    return [[data.columns[index].label, ...figures]];
  });
  const against = data.columns[reference]?.label;
  if (nudge) rows.unshift([`${against}, nudged by one ulp`, figure(nudge.loss), figure(nudge.parameters)]);
  if (!rows.length) return null;
  const table = plainTable([`Drift from ${against}`, "Loss, worst step", "Final parameters"], rows, { class: "figures drift" });
  const reading =
    "Drift is how far free-running trainings move apart, and never decides a verdict. " +
    "Drift of about the nudge's size is the training's own sensitivity to rounding.";
  return [html("div", { class: "card scroll", tabindex: 0 }, table), nudge && html("p", { class: "quiet" }, reading)];
}

/** The column that the link names, which is -1 if the run lacks it. A link that names none gets the gravest. */
function chosenColumn(row, state) {
  const named = [...data.columns.keys()].filter((index) =>
    ["adapter", "device"].every((key) => !state.has(key) || data.columns[index][key] === state.get(key)),
  );
  return gravestColumn(row, named) ?? -1;
}

function absentCard(state) {
  const label = [state.get("adapter"), state.get("device")].filter(Boolean).join("/") || "any adapter";
  return outcomeCard({ label }, { status: "untested" });
}

function resultParts(cell, status, steps, dtype) {
  const notes = cell.notes.map((note) => html("li", {}, note));
  return [
    titled("Findings", cell.findings.map((finding, position) => findingCard(finding, status, position))),
    programParts(cell, status),
    titled("Direct comparisons", comparisonsCard(cell.comparisons)),
    titled("Values judged", countsCard(cell.counts)),
    titled("Notes", notes.length > 0 && html("ul", { class: "card list" }, notes)),
    titled("Error over allowance", heatMaps(cell, steps, dtype)),
  ];
}

function cellParts(row, view, chosen) {
  const [column, cell, change] = [data.columns[chosen], view.cells[chosen], view.changes[chosen]];
  const before = change?.before;
  const baseline = before && [
    outcomeCard({ label: `In the baseline, ${column.label}` }, before, before),
    resultParts(before, before.status, before.steps),
  ];
  return [
    outcomeCard(column, row.cells[chosen], cell, change),
    cell && resultParts(cell, row.cells[chosen].status, view.steps, view.source && view.dtype),
    titled("What the baseline knew", baseline && html("div", { class: "baseline" }, baseline)),
  ];
}

async function caseView(state) {
  const back = html("p", {}, html("a", { href: tableState ?? "#" }, "← All cases"));
  const position = data.rows.findIndex((row) => row.name === state.get("case"));
  if (position < 0) return html("div", {}, back, html("h1", { tabindex: -1 }, `This run has no case named ${state.get("case")}`));

  const row = data.rows[position];
  const view = (await unpackBlock(Math.floor(position / data.casesPerBlock)))[position % data.casesPerBlock];
  const chosen = chosenColumn(row, state);
  // Only a case file could have run on the other adapters; a script or a port has the one framework.
  const hasTab = (index) => view.source || view.cells[index] || view.changes[index] || index === chosen;
  const tabs = row.cells.map((cell, index) =>
    hasTab(index) && html(
      "a",
      { href: cellLink(row, index), "aria-current": index === chosen && "page" },
      data.columns[index].label,
      html("span", { class: pillClass(cell) }, statusWord(cell)),
    ),
  );
  const facts = [...row.tags, view.source && view.dtype, view.source && `seed ${view.seed}`, view.hash && `hash ${view.hash.slice(0, 12)}`];
  return html(
    "div",
    {},
    back,
    html("h1", { tabindex: -1 }, row.name),
    view.gone && html("p", { class: "card padded finding fail" }, "This case is gone from the run. All that follows is what the baseline knew of it."),
    view.description && html("p", {}, view.description),
    html("p", { class: "chips" }, tagsOf(facts)),
    html("nav", { class: "adapters", "aria-label": "Adapters" }, tabs),
    chosen >= 0 ? cellParts(row, view, chosen) : absentCard(state),
    view.cells[chosen] && titled("Loss and drift", curves(view, chosen), driftCard(view)),
    titled(
      view.source ? "The case" : "Where it is from",
      view.path && html("p", { class: "quiet" }, view.path),
      view.source && html("pre", { class: "card", tabindex: 0 }, view.source),
    ),
  );
}
