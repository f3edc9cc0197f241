"""The boldest cuts: the guilty node or optimizer alone. One of them usually works, which saves most runs."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from harness.adapter.driver import CaseStep, FrameworkError
from harness.case.flat import IN_EVAL_MODE, MOST_LITERALS, Plain, arguments_of, choice_of, heading, literal, plain
from harness.case.model import Case
from harness.errors import UnsupportedError
from harness.graph.nodes import Node, all_nodes
from harness.graph.shapes import mask_of
from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.ops.sparse import dense
from harness.results import Finding

from .reference import own_steps


def own_step(case: Case, step: int) -> CaseStep | None:
    """None if the project's own engine is the one that fails."""
    try:
        return collections.deque(own_steps(case, step), maxlen=1)[0]
    except (FrameworkError, UnsupportedError):
        return None


def input_keys(case: Case, spec: Spec, value: HostArray | None, needs_gradient: bool) -> Plain:
    """An input that holds `value`, or random values if that is None."""
    keys: Plain = {"shape": list(spec.shape)} if value is None else {"values": literal(value)}
    keys |= {} if spec.dtype in (case.dtype, "float64") else {"dtype": spec.dtype}
    return keys | ({"requires_grad": True} if needs_gradient else {})


def stand_in(case: Case, case_step: CaseStep, path: str, recorded: bool) -> Plain:
    """An input in place of a tensor. Integers keep their range or their values, and so stay valid."""
    spec, value = case.specs_at(case_step.step.batch_size)[path], case_step.record.places[0].values.get(path)
    keeps = value is not None and value.size <= MOST_LITERALS and (recorded or not spec.is_float)
    keys = input_keys(case, spec, value if keeps else None, path in case.needing_gradient(case_step.step))
    if spec.dtype == "int64" and not keeps:
        keys["high"] = 1 if value is None else max(int(value.max()) + 1, 1)
    return keys


def isolated(case: Case, finding: Finding, case_step: CaseStep) -> Iterator[Plain]:
    if finding.phase == "update":
        yield from _optimizer_alone(case, finding, case_step)
    # A mode that names no node leaves every kind of op under suspicion.
    kinds = {node.op.name: node for node in all_nodes(case.model) if not finding.node}
    named = [node for node in all_nodes(case.model) if finding.node in (node.name, node.layer)]
    for node in named[:1] or sorted(kinds.values(), key=_has_no_weights):
        if finding.phase == "update":
            yield from _trained(_alone(case, node, case_step, recorded=False), finding, case_step, node.weights)
            continue
        # Without a cause, other values could give another fault that looks the same.
        for recorded in (True, False) if finding.cause is None else (False, True):
            yield _in_mode(_alone(case, node, case_step, recorded), case_step)
        upstream = case_step.record.places[0].gradients.get(node.name)
        if finding.phase == "backward" and upstream is not None and upstream.size <= MOST_LITERALS:
            yield _in_mode(_with_upstream(_alone(case, node, case_step, recorded=True), upstream), case_step)


def _has_no_weights(node: Node) -> bool:
    return not node.weights


def _alone(case: Case, node: Node, case_step: CaseStep, recorded: bool) -> Plain:
    paths = [path for path in node.inputs if recorded or path != mask_of(node.name)]
    names = dict(zip(node.inputs, node.op.input_names(len(node.inputs)), strict=True))
    entry: Plain = {"op": node.op.name, "name": node.op.name, "inputs": [names[path] for path in paths]}
    entry |= arguments_of(node.op)
    weights = {slot: case_step.before[path] for slot, path in node.weights.items() if path in case_step.before}
    if recorded and sum(value.size for value in weights.values()) <= MOST_LITERALS:
        entry["init"] = {slot: literal(value) for slot, value in weights.items()}
    idle = set(case_step.stage.parameters) - case_step.step.trainable
    entry["frozen"] = [slot for slot, path in node.weights.items() if path in idle]
    inputs = {names[path]: stand_in(case, case_step, path, recorded) for path in paths}
    document: Plain = plain(heading(case) | {"inputs": inputs, "model": [entry]})
    return document


def _in_mode(document: Plain, case_step: CaseStep) -> Plain:
    phase = plain(IN_EVAL_MODE) if not case_step.step.training else {}
    if case_step.stage.mode:
        phase |= {"name": case_step.stage.mode, "steps": 1, "mode": case_step.stage.mode}
    return document | {"phases": [phase]} if phase else document


def _with_upstream(document: Plain, upstream: HostArray) -> Plain:
    document["inputs"]["upstream"] = {"values": literal(upstream)}
    document["model"] += [
        {"op": "mul", "name": "weighted", "inputs": [document["model"][0]["name"], "upstream"]},
        {"op": "sum", "name": "loss", "inputs": ["weighted"]},
    ]
    return document


def _optimizer_alone(case: Case, finding: Finding, case_step: CaseStep) -> Iterator[Plain]:
    """The gradient of this model's one weight is its input."""
    gradients = {path: grad for path, grad in case_step.record.gradients.items() if finding.tensor.startswith(path)}
    recorded = [dense(grad) for grad in gradients.values() if grad is not None]
    feeds = [{"shape": [1, 2]}]
    feeds += [{"values": literal(grad.reshape(1, -1))} for grad in recorded[:1] if grad.size <= MOST_LITERALS]
    layer = {"op": "linear", "name": "linear", "inputs": ["x"], "out_features": 1, "bias": False}
    for feed in feeds:
        yield from _trained(heading(case) | {"inputs": {"x": feed}, "model": [layer]}, finding, case_step, {})


def _trained(document: Plain, finding: Finding, case_step: CaseStep, weights: Mapping[str, str]) -> Iterator[Plain]:
    """The document's one node, trained as the guilty parameter was."""
    if not (optimizer := case_step.stage.objectives[case_step.step.objective].optimizer):
        return
    guilty = [*weights.values(), finding.tensor]
    rule = next((group.rule for group in optimizer.groups if np.isin(guilty, group.parameters).any()), optimizer.rule)
    parts = {"schedule": optimizer.schedule, "clip": optimizer.clip}
    keys = choice_of(rule) | {key: choice_of(part) for key, part in parts.items() if part}
    if optimizer.loss_scale:
        keys["loss_scale"] = arguments_of(optimizer.loss_scale) or True
    loss = {"op": "sum", "name": "loss", "inputs": [document["model"][0]["name"]]}
    train = {"steps": case_step.step.position + 1, "optimizer": keys}
    yield plain(document | {"model": [*document["model"], loss], "train": train})
