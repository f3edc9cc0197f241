"""Once a NaN or an infinity has arisen, valid formulas spread it in different ways."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array

from .causes import fits_a_variant
from .checks import Check
from .measure import Measure


def failure_stands(check: Check, measure: Measure) -> bool:
    """Whether no valid formula gives this tensor from its operands, finite or not."""
    operands = _floats(check)
    if all(np.isfinite(operand).all() for operand in operands):
        return True
    finite, due_finite = np.isfinite(measure.got), np.isfinite(measure.expected)
    outside = measure.error > measure.allowance
    has_nan = any(np.isnan(operand).any() for operand in operands)
    if outside.any() and np.all(_where_infinities_meet(check, measure, operands)[outside]):
        return False
    ops = [each.definition for each in check.suspects() if isinstance(each.definition, Op)]
    if has_nan and outside.any() and any(op.takes_a_mask for op in ops) and np.isnan(measure.got[outside]).all():
        return False
    spreads = any(op.weighs_by_zero for op in ops)
    # Minus infinity is how masks are written, so it excuses only a gradient or update that it leaves undefined.
    if not spreads and all(np.all(operand < np.inf) for operand in operands):
        return check.phase == "forward" or bool(due_finite.all() or np.any(due_finite & outside))
    # No derivative exists at NaN, and a gate may be written to open or to close there.
    if check.phase == "backward" and has_nan:
        return False
    if np.all(finite & due_finite) or np.any(finite & due_finite & outside):
        return True
    # A weight that is not finite meets the zeros of the padding, which a formula may skip.
    may_skip = spreads and not all(np.isfinite(operand).all() for operand in operands[1:])
    misplaced = finite & ~due_finite if spreads else finite != due_finite
    if check.phase == "forward" and not may_skip and misplaced.any():
        return True
    return bool(due_finite.all()) and fits_a_variant(check)


def without_met_infinities(check: Check, measure: Measure) -> Check | None:
    """The check without the elements that cannot be judged, if others fail too: they would defeat every cause."""
    if measure.error is None:
        return None
    operands = _floats(check)
    if not any(np.isinf(operand).any() for operand in operands):
        return None
    outside = measure.error > measure.allowance
    met = outside & _where_infinities_meet(check, measure, operands)
    if not met.any() or np.array_equal(met, outside):
        return None
    return dataclasses.replace(check, got=np.asarray(np.where(met, measure.expected, measure.got), check.got.dtype))


def _floats(check: Check) -> list[Array]:
    return [operand for operand in check.operands() if operand.dtype.kind == "f"]


def _where_infinities_meet(check: Check, measure: Measure, operands: Sequence[Array]) -> Array:
    """The elements at which the order of a formula decides whether inf - inf, inf / inf or inf * 0 is computed."""
    has_nan = any(np.isnan(operand).any() for operand in operands)
    met = np.isnan(measure.expected) & np.isinf(measure.got) & (not has_nan)
    has_overflowed = any(np.isposinf(operand).any() for operand in operands)
    if check.phase == "forward" and has_overflowed and len(operands) > 1:
        return met | np.isnan(measure.got)
    return met
