"""Sets aside the elements that plain arithmetic shows to be right.

Most of an optimizer's work is such arithmetic, and the referee's bounds would take ten times as long. A screen never
fails an element: what it leaves goes to the referee.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from harness.adapter.calls import Claim, Expression, UpdateClaim
from harness.ops import Call
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, Dtype, widened
from harness.referee.measure import SAFETY, root_mean_square

from .claims import PARAMETER

SIMPLE = frozenset("add cast div identity mul neg sqrt sub".split())
"""Each is one correctly rounded operation, so a float32 result is no further from the truth than its bound."""
_LARGE_PRODUCT = 1 << 14
_TERMS_APART = 8


def unlike_ours(
    nodes: Sequence[Expression], part: Callable[[HostArray], HostArray], got: HostArray, dtype: Dtype
) -> HostArray:
    """The elements that are left, of a `part` of an expression of simple ops.

    A result that is within two bounds of our own float32 one is within three of the truth, and so passes.
    """
    values: dict[Expression, HostArray] = {}
    compute = np.dtype(dtype.compute.name)
    for node in nodes:
        inputs = [values[each] if isinstance(each, Expression) else widened(part(each)) for each in node.inputs]
        inputs = [each.astype(np.promote_types(each.dtype, compute), copy=False) for each in inputs]
        values[node] = np.asarray(inputs[0] if node.op.name == "cast" else node.op.forward(Call(), *inputs))
    last = nodes[-1]
    ours = values[last].astype(got.dtype, copy=False)
    if ours.shape != got.shape:
        return np.ones(got.shape, bool)
    is_unlike = np.asarray(ours != got)
    if dtype.is_half or not is_unlike.any():
        return is_unlike
    size = np.abs(ours)
    if last.op.name == "add" and isinstance(term := last.inputs[-1], Expression) and last.op.arguments["alpha"] == 1:
        # The term's own rounding is part of the bound, however far the sum cancels.
        size += np.abs(values[term]) if term.op.name in ("mul", "div") else 0
    size *= 2 * dtype.unit
    is_unlike &= ~(np.abs(got - ours) < size)
    return is_unlike


def is_right_product(claim: Claim) -> bool:
    """Whether a large float32 matrix product is within its allowance throughout.

    The allowance follows the norm of each sum's terms, which takes a second product. Some of the terms give a
    smaller allowance, which nearly every right element meets. The others are given their own.
    """
    node, got = claim.expression, claim.result
    if node.op.name not in ("linear", "matmul") or got is None or got.ndim != 2 or got.size < _LARGE_PRODUCT:
        return False
    left, right = node.inputs if node.op.name == "matmul" else (node.inputs[0], node.weights["weight"].T)
    if not all(isinstance(each, np.ndarray) and each.dtype == FLOAT32.name for each in (left, right, got)):
        return False
    assert isinstance(left, np.ndarray) and isinstance(right, np.ndarray)
    exact = left.astype(np.float64) @ right.astype(np.float64)
    if exact.shape != got.shape:
        return False
    halves = np.multiply(exact, 0.5, dtype=np.float32)
    np.abs(halves, out=halves)
    exact += node.weights.get("bias", 0)
    exact -= got
    errors = np.abs(exact, dtype=np.float32)
    errors /= SAFETY * FLOAT32.unit * math.sqrt(len(right))
    sizes = np.sqrt(np.square(left[:, ::_TERMS_APART]) @ np.square(right[::_TERMS_APART]))
    sizes += halves
    sizes += FLOAT32.smallest
    ratios = errors / sizes
    if not ratios.max() <= 1:
        rows, columns = np.nonzero(~(ratios <= 1))
        if len(rows) * len(right) > _TERMS_APART * got.size:
            return False
        norms = np.linalg.norm(left[rows] * right.T[columns], axis=1)
        ratios[rows, columns] = errors[rows, columns] / (norms + halves[rows, columns])
    return bool(ratios.max() <= 1 and root_mean_square(ratios) <= 0.5 and sizes.max() < np.inf)


def unsettled(claim: UpdateClaim) -> HostArray | None:
    """The elements that are left of a float32 update, or None for all.

    Every bound has one rounding of the old value and of the new. An error that these alone allow needs no more.
    """
    if claim.gradient.dtype != FLOAT32.name or not _are_like(claim.gradient, claim.before, claim.after):
        return None
    before = {name: each.astype(np.float64) for name, each in claim.before.items()}
    parameter, rule = before.pop(PARAMETER), claim.rule
    change, state = rule.update(parameter, claim.gradient.astype(np.float64), dict(before), claim.count, rule.lr)
    due = {name: (new, np.abs(new) + np.abs(before[name]) / 2) for name, new in state.items()}
    due[PARAMETER] = parameter - change, np.abs(parameter) + np.abs(change)
    is_left = np.zeros(parameter.shape, bool)
    for name, (value, size) in due.items():
        size += FLOAT32.smallest / FLOAT32.unit
        ratios = np.abs(value - claim.after[name])
        ratios /= size
        is_outside = ~(ratios <= SAFETY * FLOAT32.unit)
        ratios[is_outside] = 0
        if root_mean_square(ratios) > SAFETY / 2 * FLOAT32.unit:
            return None
        is_left |= is_outside
    return is_left if due.keys() == claim.after.keys() else None


def _are_like(gradient: HostArray, *groups: Mapping[str, HostArray]) -> bool:
    return all(each.dtype == gradient.dtype for group in groups for each in group.values())
