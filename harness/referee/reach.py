"""Which elements of a tensor are computed from a NaN or an infinity."""

from collections.abc import Sequence

import numpy as np

from harness.ops.arrays import Array

from .bounded.array import value_of
from .checks import DOES_NOT_APPLY, Check
from .hypotheses import TRUTH, Probe

_STAND_INS = (-7.3, 0.37, 9.1)
"""On either side of the usual gates, and inside them."""
_DRAWS, _DRAWS_WITH_TIES = 6, 40


def reached(check: Check, wanted: Array) -> Array:
    """The elements that move when numbers stand in for the NaNs and infinities among the operands.

    A closed gate or a mask passes nothing on, though a formula may multiply by it. So the other operands are
    drawn anew several times, or until the `wanted` elements are reached.
    """
    if check.is_chain and check.makes_nan():
        # Other operands would not make it, so they cannot show which gates it meets.
        return ~np.isfinite(check.got) | _probed(check, wanted)
    return _probed(check, wanted)


def _probed(check: Check, wanted: Array) -> Array:
    found = np.zeros(wanted.shape, bool)
    for operand in check.operands():
        if operand.shape == wanted.shape and len(check.ops) == 1:
            found |= ~(operand < np.inf)
    spreads = any(op.weighs_by_zero for op in check.ops)
    for draw in range(_DRAWS_WITH_TIES if any(op.has_ties for op in check.ops) else _DRAWS):
        try:
            probes = (TRUTH.but(probe=Probe(draw, stand_in, masks_too=spreads)) for stand_in in _STAND_INS)
            first, *others = (value_of(check.expect(probe)) for probe in probes)
            for other in others:
                found |= (other != first) & ~(np.isnan(other) & np.isnan(first))
        except DOES_NOT_APPLY:
            continue
        if found[wanted].all():
            break
    return found


def with_neighbours(elements: Array, shape: Sequence[int] | None) -> Array:
    """Also those that a filter over an input of this `shape` may weigh by zero. With None, their whole planes."""
    # Here, since it takes longer to import than a small case takes to run.
    from scipy import ndimage

    if elements.ndim < 3:
        return elements
    if shape is None or len(shape) != elements.ndim:
        return np.broadcast_to(elements.any(axis=tuple(range(2, elements.ndim)), keepdims=True), elements.shape)
    scales = (-(-size // given) for size, given in zip(elements.shape[2:], shape[2:], strict=True))
    return ndimage.maximum_filter(elements, (1, 1, *(4 * scale + 1 for scale in scales)), mode="constant")
