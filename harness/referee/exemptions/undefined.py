"""Values that differ from the referee's, where the maths does not say what is right."""

import contextlib

import numpy as np

from harness.ops.arrays import Array
from harness.ops.windows import Spatial
from harness.referee.bounded import Bounded
from harness.referee.changes import variants_of
from harness.referee.checks import DOES_NOT_APPLY, Check
from harness.referee.hypotheses import TRUTH
from harness.referee.measure import root_mean_square
from harness.referee.reach import reached, with_neighbours
from harness.results import Reason

from .attempt import CheckAttempt, Exemption

_HEADROOM = 16
"""A result this close to the largest number may overflow on the way, as in x * relu6(x + 3) / 6."""


def _undefined(attempt: CheckAttempt) -> Array:
    """No derivative exists at NaN, and a gate may be written to open or to close there."""
    check, measure = attempt.check, attempt.measure
    if check.phase == "update" and attempt.has(np.isnan):
        return ~np.isfinite(measure.expected)
    if check.phase != "backward":
        return False
    undefined = np.isnan(measure.expected)
    if not attempt.has(np.isnan) or not np.any(wanted := measure.doubtful() & ~undefined):
        return undefined
    return undefined | reached(check, wanted)


def _infinities_meet(attempt: CheckAttempt) -> Array:
    """The order of a formula decides whether inf - inf, inf / inf or inf * 0 is computed."""
    check, got, due = attempt.check, attempt.measure.got, attempt.measure.expected
    if not attempt.has(np.isinf):
        return False
    met = np.isnan(due) & np.isinf(got)
    if check.phase != "forward":
        met |= ~np.isfinite(due) & (~np.isfinite(got) | (check.phase != "state"))
    # Minus infinity is how masks are written, so it must not turn a number into NaN.
    if not attempt.has(np.isposinf):
        return met
    met |= np.isinf(due) & np.isnan(got)
    wanted = attempt.measure.doubtful() & ~met & (np.isnan(got) if check.phase == "forward" else ~np.isfinite(got))
    if not wanted.any() or (check.phase == "forward" and len(attempt.floats) == 1) or _is_a_variant(check):
        return met
    return met | (wanted & reached(check, wanted))


def _is_a_variant(check: Check) -> bool:
    """A gate that multiplies an infinite gradient by zero, say, is a difference with a name."""
    # Among large numbers almost any variant overflows, and would fit by having no bound.
    overflows = not check.has_large_operands
    for change in () if check.phase == "forward" else variants_of(check):
        with contextlib.suppress(*DOES_NOT_APPLY):
            if check.against(check.expected(TRUTH.adding(change).but(overflows=overflows))).passes:
                return True
    return False


def _spread_by_zero_weights(attempt: CheckAttempt) -> Array:
    """Valid formulas differ in what they multiply by zero: padding, a neighbour, or what a mask hides."""
    check, got, due = attempt.check, attempt.measure.got, attempt.measure.expected
    spreads = any(op.weighs_by_zero for op in check.ops)
    if any(op.takes_a_mask for op in check.ops) and attempt.has(np.isnan):
        return np.isnan(got) & reached(check, np.isnan(got) & ~np.isnan(due))
    if not spreads or not attempt.has(lambda operand: ~np.isfinite(operand)):
        return False
    wanted = ~np.isfinite(got) & np.isfinite(due)
    meets_padding = not all(np.isfinite(operand).all() for operand in attempt.floats[1:])
    has_weights = any(isinstance(op, Spatial) for op in check.ops)
    # A weight meets the padding anywhere, and an FFT mixes a whole plane.
    is_local = not check.is_chain and not attempt.expected.xp.tiled and not (meets_padding and has_weights)
    near = with_neighbours(reached(check, wanted) | ~np.isfinite(due), attempt.floats[0].shape if is_local else None)
    return (~np.isfinite(got) & near) | (~np.isfinite(due) & meets_padding)


def _overflow(attempt: CheckAttempt) -> Array:
    """An op's output must be right if its dtype holds it easily. A gradient may multiply its factors in any order."""
    check, expected = attempt.check, attempt.expected
    if not isinstance(expected, Bounded):
        return False
    got, terms = attempt.measure.got, expected.bound() / expected.xp.unit
    if check.phase == "update" and check.is_half:
        # Its bound may be that of a quotient that was left open, and says nothing of the terms.
        terms = np.fmin(terms, np.abs(expected.value))
    # Only in a sum can terms of both signs overflow, and give NaN or the other infinity.
    overflowed, is_a_sum = ~np.isfinite(got), terms > 2 * np.abs(expected.value)
    covered = (overflowed & is_a_sum) | ((got == np.sign(expected.value) * np.inf) & (terms > 0))
    covered &= np.isfinite(expected.value) & (np.abs(expected.value) + terms > expected.xp.dtype.largest / _HEADROOM)
    if check.storage and check.storage.is_half:
        covered |= np.isnan(got) & np.isfinite(expected.value) & (np.abs(expected.value) > check.storage.largest)
    if (check.phase == "forward" and not check.is_chain) or (check.phase == "update" and check.is_half):
        return covered
    covered |= ~np.isfinite(attempt.under(overflows=True).bound())
    if check.phase == "backward" and (check.is_chain or not overflowed.any() or not _is_a_variant(check)):
        # The inverse cube of a large number is lost without a trace. That of a small one is infinite.
        covered |= (overflowed | check.has_large_operands) & ~np.isfinite(attempt.under(cubes=True).bound())
    return covered & np.isfinite(expected.value)


def _after_an_earlier_fault(attempt: CheckAttempt) -> Array:
    """The referee cannot compute that fault. Where the recorded run began alike, it stands in for the referee."""
    check, recorded = attempt.check, attempt.check.recorded
    if not check.follows_a_fault or recorded is None:
        return check.follows_a_fault
    if not isinstance(attempt.expected, Bounded) or recorded.shape != attempt.expected.shape:
        return False
    # Either run has its own rounding, which grows with what the fault has made of the values.
    own = attempt.expected.bound() * np.fmax(root_mean_square(recorded) / root_mean_square(attempt.expected.value), 1)
    return attempt.nearer(attempt.expected.xp.make(recorded.astype(np.float64), 2 * np.nan_to_num(own, nan=np.inf)))


UNDEFINED = (
    Exemption(Reason.NAN, _undefined),
    Exemption(Reason.INFINITY, _infinities_meet),
    Exemption(Reason.ZERO_WEIGHT, _spread_by_zero_weights),
    Exemption(Reason.OVERFLOW, _overflow),
    Exemption(Reason.EARLIER_FAULT, _after_an_earlier_fault),
)
"""Found under the case's own maths, and then left out of the search for a cause."""
