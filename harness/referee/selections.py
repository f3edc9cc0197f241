"""Ops that only pick elements, such as ReLU, round nothing. Their results need no float64 copy and no bound."""

from collections.abc import Sequence

from harness.graph import Node
from harness.ops import Call
from harness.ops.arrays import Array

from .replay import Pass, Reader


def selected_output(given: Pass, node: Node) -> Array:
    x = _selected_from(given, node)
    return None if x is None else node.op.forward(Call(given.training), x)


def selected_gradient(given: Pass, path: str, readers: Sequence[Reader]) -> Array:
    """Of a tensor that has one reader, from that one's recorded gradient."""
    if len(readers) != 1 or path == given.loss or readers[0].edge in given.trace.gradients:
        return None
    node, operand, _ = readers[0]
    x, grad = _selected_from(given, node), given.trace.gradients.get(node.name)
    if x is None or grad is None or grad.shape != given.specs[node.name].shape:
        return None
    call = Call(given.training, {operand})
    call.output = node.op.forward(call, x)
    return node.op.backward(call, grad, x)[operand]


def _selected_from(given: Pass, node: Node) -> Array:
    """The node's input as it was recorded, unless a cast or a wrong shape leaves more to do."""
    if not node.op.only_selects or node.precision or node.name in given.trace.saved:
        return None
    x = given.trace.values.get(path := node.inputs[0])
    return x if x is not None and x.shape == given.specs[path].shape else None
