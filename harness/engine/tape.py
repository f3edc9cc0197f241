"""The dygraph backward pass. It knows no op by name."""

import heapq
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from harness.errors import InputError
from harness.ops.arrays import Array
from harness.ops.sparse import add_gradients, dense

if TYPE_CHECKING:
    from .tensor import Tensor

Entry: TypeAlias = tuple[Any, ...]
"""One taped op, as `entry` lays it out. Later ops sort first."""

_clock = itertools.count(0, -1)
_SPENT: Entry = (1,)


def entry(
    sources: Mapping[str, "Tensor"],
    backward: Callable[..., Mapping[str, Array]],
    call: Any,
    inputs: Sequence[Array] = (),
    weights: Mapping[str, Array] | None = None,
) -> Entry:
    """`backward(call, grad, *inputs, **weights)` gives the gradients of the `sources`, by their keys."""
    return (next(_clock), sources, backward, call, inputs, weights or {})


def run_backward(root: "Tensor", grad: Array, keep_graph: bool) -> None:
    """Visit the ops latest first. A tensor's shares are thus added in the order of a static program."""
    totals = {root: grad}
    waiting = [] if root.origin is None else [(root.origin[0], root)]
    _check_unspent(root)
    while waiting:
        _, tensor = heapq.heappop(waiting)
        assert tensor.origin
        _, sources, backward, call, inputs, weights = tensor.origin
        grad = totals[tensor] if tensor.retains_grad else totals.pop(tensor)
        shares = backward(call, dense(grad), *inputs, **weights)
        for name, source in reversed(sources.items()):
            share = shares.get(name)
            if share is None:
                continue
            total = totals.get(source)
            totals[source] = share if total is None else add_gradients(total, share)
            if total is None and source.origin is not None:
                _check_unspent(source)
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


def _check_unspent(tensor: "Tensor") -> None:
    if tensor.origin is _SPENT:
        raise InputError(
            "an earlier backward pass has freed these ops; give it keep_graph=True, "
            "or detach() the tensors that are carried from step to step"
        )
