"""Ops that only pick elements, such as ReLU, round nothing. Their results need no float64 copy and no bound."""

from collections.abc import Sequence

from harness.graph import Node
from harness.ops import Call
from harness.ops.arrays import Array

from .replay import Pass, Reader


class Selections:
    """What such ops give in one pass, in the recorded dtype. None where the replay has to say."""

    def __init__(self, given: Pass) -> None:
        self._given = given
        self._calls: dict[str, Call] = {}

    def output(self, node: Node) -> Array:
        if (x := self._input(node)) is None:
            return None
        call = self._calls[node.name] = Call(self._given.training, {"x"})
        call.output = node.op.forward(call, x)
        return call.output

    def gradient(self, path: str, readers: Sequence[Reader]) -> Array:
        """Of a tensor that has one reader, from that one's recorded gradient."""
        recorded = self._given.trace.gradients
        if len(readers) != 1 or path == self._given.loss or readers[0].edge in recorded:
            return None
        node = readers[0].node
        x, grad = self._input(node), recorded.get(node.name)
        if x is None or grad is None or grad.shape != self._given.specs[node.name].shape:
            return None
        if node.name not in self._calls:
            self.output(node)
        return node.op.backward(self._calls.pop(node.name), grad, x)["x"]

    def _input(self, node: Node) -> Array:
        """As it was recorded, unless a cast or a wrong shape leaves more to do."""
        if not node.op.only_selects or node.precision or node.name in self._given.trace.saved:
            return None
        x = self._given.trace.values.get(path := node.inputs[0])
        return x if x is not None and x.shape == self._given.specs[path].shape else None
