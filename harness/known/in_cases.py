"""Describes a case's finding to the matcher."""

from collections.abc import Collection, Iterable

from harness.adapter import Adapter, Case, Node
from harness.case.training import Step
from harness.graph.nodes import all_nodes, needed_for
from harness.results import Finding, Result

from .difference import UNDEFINED, Difference
from .matching import Symptoms, Use, has_symptoms, is_about_use

Cut = Collection[tuple[str, str]]
"""The ops and inputs to which a framework is known to pass no gradient."""


def cut_by(entries: Iterable[Difference], adapter: Adapter) -> Cut:
    return {
        (op, name)
        for entry in entries
        if entry.variant == "missing_gradient" and (entry.modes is None or adapter.mode in entry.modes)
        for op in entry.op or ()
        for name in entry.when.with_gradient
    }


def matches(entry: Difference, finding: Finding, result: Result, case: Case, adapter: Adapter, cut: Cut) -> bool:
    stage = case.stage_at(finding.step)
    step = next((step for step in stage.steps() if step.index == finding.step), None)
    if step is None or finding.check not in ("audit", "plain", "fault"):
        return False
    seen = Symptoms(
        finding.phase,
        (finding.variant, *finding.other_variants, UNDEFINED),
        finding.cause,
        (result.status, finding.message) if finding.check == "fault" else None,
        stage.mode or adapter.mode,
        case.features(stage) | ({f"load_{stage.load.kind}"} if stage.load else set()),
        "float64" if finding.rerun else _dtype(finding, case.on(result.device)),
        step.training,
    )
    try:
        if not has_symptoms(entry, seen):
            return False
    except TimeoutError:
        result.notes.append(f"the `message` of {entry.id} takes too long to search for, so it does not match")
        return False
    if entry.op is None:
        return True
    optimizer = stage.objectives[step.objective].optimizer
    if optimizer and (finding.phase == "update" or not finding.node):
        parts = filter(None, [*(group.rule for group in optimizer.groups), optimizer.schedule, optimizer.clip])
        uses = (Use(name, dict(part)) for part in parts for name in (part.name, f"clip_{part.name}"))
        if any(finding.op in ("", use.name) and is_about_use(entry, use) for use in uses):
            return True
    fitting = fitting_nodes(entry, case, step, cut)
    if not finding.node or (entry.damages_memory and entry.status):
        # A fault with no known node is this one if the model has a node that fits. Damage can show anywhere.
        return bool(fitting)
    if entry.variant == UNDEFINED and (finding.check, finding.phase) == ("plain", "forward"):
        # Without recording, what is wrong shows only at the end of a stretch.
        return any(node.name in fitting for node in all_nodes(needed_for(case.model, [finding.node])))
    if finding.op not in case.ops:
        return finding.op in entry.op and not entry.when.arguments
    return fitting.issuperset([finding.node, *finding.other_nodes])


def ops_at_fault(entry: Difference, finding: Finding, case: Case) -> list[str]:
    """Those of the entry's ops that the case uses as it describes. A crash may not say which node it was in."""
    steps = (step for step in case.stage_at(finding.step).steps() if step.index == finding.step)
    fitting = {name for step in steps for name in fitting_nodes(entry, case, step)}
    ops = {node.op.name for node in all_nodes(case.model) if node.name in fitting}
    return sorted(ops or {*case.ops, *case.optimizers}.intersection(entry.op or ()))


def _dtype(finding: Finding, case: Case) -> str:
    nodes = (node for node in all_nodes(case.model) if node.name == finding.node and finding.phase != "update")
    return next((node.precision.storage.name for node in nodes if node.precision), case.dtype)


def fitting_nodes(entry: Difference, case: Case, step: Step, cut: Cut = ()) -> set[str]:
    needing, getting = case.needing_gradient(step), case.needing_gradient(step, cut)
    nodes = (node for node in all_nodes(case.model) if node.op.name in (entry.op or ()))
    return {node.name for node in nodes if is_about_use(entry, _use(node, case, needing, getting))}


def _use(node: Node, case: Case, needing: set[str], getting: set[str]) -> Use:
    operands = dict(zip(node.op.input_names(len(node.inputs)), node.inputs, strict=True)) | dict(node.weights)
    return Use(
        node.op.name,
        node.op.arguments,
        [name for name, path in operands.items() if path in needing],
        [name for name, path in operands.items() if path in getting],
        len(case.specs[node.inputs[0]].shape),
        _may_ignore_labels(node, case),
    )


def _may_ignore_labels(node: Node, case: Case) -> bool:
    index, given = node.op.arguments.get("ignore_index"), case.inputs.get(node.inputs[-1])
    if index is None or case.specs[node.inputs[-1]].is_float:
        return False
    return given is None or bool((labels := given.source.possible()).min() <= index <= labels.max())
