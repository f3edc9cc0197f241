"""Which gradients, buffers and updates of a case's ops and optimizers a run put to the test.

A wrong backward pass gives zeros from zeros too, and an optimizer's first update makes no use of its state.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from harness.adapter import Case
from harness.adapter.driver import CaseStep
from harness.case.paths import GRAD
from harness.graph.nodes import Node, all_nodes, differentiable_inputs, edge, read_more_than_once
from harness.ops.arrays import Array
from harness.ops.sparse import dense
from harness.referee.doubts import Key

_UPDATE, _LATER_UPDATE = "an update", "a later update"


class Part(NamedTuple):
    """The gradient of one of a node's operands, or one of its buffers."""

    name: str
    """By the op's name for the operand, as in `weight.grad` and `running_mean`."""
    path: str
    edge: str | None = None


def parts_of(case: Case, node: Node) -> Iterator[Part]:
    """All that the node has, whether or not the case asks for them."""
    if case.specs[node.name].is_float:
        for position, name, path in differentiable_inputs(node):
            if case.specs[path].is_float:
                yield Part(name + GRAD, path, edge(node.name, position))
    for name, path in node.weights.items():
        yield Part(name if case.weights[path].is_buffer else name + GRAD, path)


class Parts:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._parts = [(node, part) for node in all_nodes(case.model) for part in parts_of(case, node)]
        self._always_run = {item.name for item in case.model}
        self._shared = read_more_than_once(case.model)
        self._updated: set[tuple[str | None, int, str]] = set()
        self.tested: dict[str, dict[str, bool]] = defaultdict(dict)
        for node, part in self._parts:
            self.tested[node.op.name][part.name] = False
        for name in case.optimizers:
            self.tested[name] = {_UPDATE: False, _LATER_UPDATE: False}

    def see(self, step: CaseStep, judged: Collection[Key]) -> None:
        """`judged` has the step's checks of which some value was judged."""
        tensors = {(phase, tensor) for phase, _, tensor in judged}
        trace, needing = step.record.places[0], self._case.needing_gradient(step.step)
        for node, part in self._parts:
            has_run = node.name in self._always_run or node.name in trace.values
            if self.tested[node.op.name][part.name] or not has_run:
                continue
            if not part.name.endswith(GRAD):
                is_tested = ("state", part.path) in tensors and _has_moved(step, part.path)
            elif part.path not in needing:
                # Its check only sees that no gradient arrives.
                is_tested = False
            elif part.edge in trace.gradients:
                is_tested = ("backward", node.name, part.path + GRAD) in judged and self._has_flow(step, node, part)
            else:
                is_tested = ("backward", part.path + GRAD) in tensors and self._has_flow(step, node, part)
            self.tested[node.op.name][part.name] = is_tested
        self._see_update(step, tensors)

    def _has_flow(self, step: CaseStep, node: Node, part: Part) -> bool:
        """Whether the node got a gradient other than zero. Where that is hidden, what it passed on must show it."""
        shown = step.record.places[0].gradients
        if node.name in shown or node.name == step.loss:
            return node.name == step.loss or _is_nonzero(shown[node.name])
        if part.edge in shown:
            return _is_nonzero(shown[part.edge])
        return part.path not in self._shared and _is_nonzero(step.tensor(part.path + GRAD))

    def _see_update(self, step: CaseStep, tensors: Collection[tuple[str, str]]) -> None:
        if step.update is None or not step.update.is_due:
            return
        tested = self.tested[step.update.optimizer.rule.name]
        for path in () if all(tested.values()) else step.update.optimizer.parameters:
            if _is_nonzero(step.record.gradients.get(path)):
                key = step.stage_name, step.update.index, path
                if ("update", path) in tensors and _has_moved(step, path):
                    tested[_UPDATE] = True
                    tested[_LATER_UPDATE] |= key in self._updated
                self._updated.add(key)


def _is_nonzero(gradient: Array) -> bool:
    return gradient is not None and bool(np.any(dense(gradient)))


def _has_moved(step: CaseStep, path: str) -> bool:
    return not np.array_equal(step.before[path], step.after[path])
