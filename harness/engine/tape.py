"""The dygraph backward pass. It knows no op by name."""

import heapq
import itertools
from typing import Any, Protocol, TypeAlias

from harness.errors import InputError
from harness.ops.arrays import Array
from harness.ops.sparse import SparseRows, add_gradients

TapedOp: TypeAlias = tuple[Any, ...]
"""One taped op: `(next(clock), sources, backward, call, inputs, weights)`.

`backward(call, grad, *inputs, **weights)` gives the gradients of the `sources`, which are tensors, by their keys.
"""

clock = itertools.count(0, -1)
"""Later ops sort first."""
_SPENT: TapedOp = (1,)
_FREED = (
    "an earlier backward pass has freed these ops; give it keep_graph=True, "
    "or detach() the tensors that are carried from step to step"
)


class TapedTensor(Protocol):
    """What the backward pass needs of a tensor."""

    origin: TapedOp | None
    retains_grad: bool
    grad: Array


def run_backward(root: TapedTensor, grad: Array, keep_graph: bool) -> None:
    """Visit the ops latest first. A tensor's shares are thus added in the order of a static program."""
    totals = {root: grad}
    waiting = [] if root.origin is None else [(root.origin[0], root)]
    if root.origin is _SPENT:
        raise InputError(_FREED)
    while waiting:
        _, tensor = heapq.heappop(waiting)
        assert tensor.origin
        _, sources, backward, call, inputs, weights = tensor.origin
        grad = totals[tensor] if tensor.retains_grad else totals.pop(tensor)
        shares = backward(call, grad.dense() if type(grad) is SparseRows else grad, *inputs, **weights)
        for name in reversed(sources):
            source, share = sources[name], shares.get(name)
            if share is None:
                continue
            if source in totals:
                totals[source] = add_gradients(totals[source], share)
                continue
            totals[source] = share
            if source.origin is _SPENT:
                raise InputError(_FREED)
            if source.origin is not None:
                heapq.heappush(waiting, (source.origin[0], source))
        if not keep_graph:
            tensor.origin = _SPENT
    for tensor, total in totals.items():
        tensor.grad = add_present(tensor.grad, total)


def add_present(first: Array, second: Array) -> Array:
    """The sum of two gradients, either of which may be None for one that never arrived."""
    if first is None:
        return second
    return first if second is None else add_gradients(first, second)
