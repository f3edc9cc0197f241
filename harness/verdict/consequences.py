"""The tensors that a finding can spoil. A miss anywhere else needs a cause of its own."""

import dataclasses
from collections.abc import Iterable, Mapping

from harness.adapter import Branch, Case
from harness.graph.nodes import all_items, all_nodes
from harness.ops.arrays import HostArray
from harness.referee.checks import Check
from harness.referee.defects import Defect


def spoiled_in_its_pass(case: Case, defect: Defect) -> set[str]:
    """The values, buffers and gradients of one step that are computed from a tensor that has failed."""
    reads = {
        item.name: [*item.inputs, item.then.result, item.otherwise.result]
        if isinstance(item, Branch)
        else [*item.inputs, *item.weights.values()]
        for item in all_items(case.model)
    }
    values = {tensor for phase, _, tensor in defect.keys if phase == "forward" or defect.is_about_what_is_given}
    for name, operands in reads.items():
        if not values.isdisjoint(operands):
            values.add(name)
    gradients = {tensor.removesuffix(".grad") for phase, _, tensor in defect.keys if phase == "backward"}
    for name, operands in reversed(reads.items()):
        if name in gradients:
            gradients.update(operands)
    buffers = {tensor for phase, _, tensor in defect.keys if phase == "state"}
    for node in all_nodes(case.model):
        if not values.isdisjoint(node.inputs):
            buffers.update(path for path in node.weights.values() if case.weights[path].is_buffer)
    return values | buffers | {f"{path}.grad" for path in (case.specs if values else gradients)}


def _misupdated(case: Case, defect: Defect) -> set[str]:
    """The parameters whose change, optimizer state or clipped gradient has failed."""
    tensors = {tensor for phase, _, tensor in defect.keys if phase == "update"}
    return {tensor if tensor in case.weights else tensor.rpartition(".")[0] for tensor in tensors}


def can_spoil(case: Case, defect: Defect, path: str, step: int) -> bool:
    """Whether the finding can have changed a tensor as it is after this step."""
    first = defect.finding.step
    if first > step:
        return False
    spoiled = spoiled_in_its_pass(case, defect)
    steps = [each for stage in case.stages for each in stage.steps() if first <= each.index <= step]
    weights = _misupdated(case, defect)
    if any(each.updates for each in steps):
        weights |= {name for each in steps for name in each.trainable if f"{name}.grad" in spoiled}
        if any(
            objective.optimizer and objective.optimizer.clip for stage in case.stages for objective in stage.objectives
        ):
            weights |= {name for each in steps for name in each.trainable if weights}
    if path in spoiled or path in weights or defect.finding.op == "loader":
        return True
    # Later passes read the parameters, and in eval mode the buffers.
    reads_buffers = any(not each.training for each in steps[1:]) and not spoiled.isdisjoint(case.weights)
    carried = [given.carry for given in case.inputs.values() if given.carry in spoiled]
    is_drawn = path in case.inputs and not case.inputs[path].carry
    return first < step and bool(weights or reads_buffers or carried) and not is_drawn


class EarlierFaults:
    """What the recorded run's findings spoil in a run without recording, where the referee cannot compute them."""

    def __init__(self, case: Case, defects: Iterable[Defect], first_step: Mapping[str, HostArray | None]) -> None:
        """`first_step` is what the recorded run gave at step 0."""
        self._recorded = first_step
        self._spoiled: set[str] = set()
        self._misupdated: set[str] = set()
        for defect in defects:
            self._spoiled |= spoiled_in_its_pass(case, defect)
            self._misupdated |= _misupdated(case, defect)

    def marked(self, check: Check, step: int) -> Check:
        if check.phase == "update":
            follows = not self._misupdated.isdisjoint([check.tensor, check.tensor.rpartition(".")[0]])
        else:
            follows = check.tensor in self._spoiled
        recorded = None
        if follows and not step and check.phase != "update" and check.tensor in self._recorded:
            recorded = self._recorded[check.tensor]
            follows = (recorded is None) == (check.got is None)
        return dataclasses.replace(check, follows_a_fault=True, recorded=recorded) if follows else check
