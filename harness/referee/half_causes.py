"""The ways in which a half-precision kernel, or an update that passes through one, goes wrong."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import BFLOAT16, FLOAT16, Dtype
from harness.ops.rounding import keeps_short_sums
from harness.ops.sparse import SparseRows

from .bounded import Bounded
from .bounded.halves import SHORT_SUM
from .checks import Check
from .distortions import NO_UPDATE
from .hypotheses import Cause, Coarser, Distortion, Hypothesis
from .measure import Measure, allowance_of

KEPT_SUM = Cause("sum_in_half", "the sum is kept in half precision")
ROUNDED_TWICE = Cause("rounded_twice", "it is rounded twice")
TRUNCATED = Cause("truncated", "the result is truncated, not rounded")
LOST_UPDATE = Cause("update_lost", "the update is lost to rounding")
UNDERFLOW = Cause("underflow", "an intermediate value underflows")
OF_HALF_PRECISION = frozenset({KEPT_SUM, ROUNDED_TWICE, TRUNCATED, LOST_UPDATE, UNDERFLOW})
_ONLY_THE_REMAINDER = Cause(NO_UPDATE.key, "only a few elements of the parameter are updated")
_NARROWEST_VECTOR, _WIDEST_VECTOR = 8, 32
_FEWEST_TO_TELL = 3
_FEWEST_TRUNCATED = 6
_LEAST_SHARE = 0.01
"""Another rounding moves far more of the results than this. A fault in single elements is something else."""


def truncations(check: Check, wrong: Measure) -> Iterator[Distortion]:
    """Half of a truncating kernel's results are wrong, all of them toward zero."""
    # A few values may all be rounded that way by chance, however often they repeat.
    if not check.is_half or wrong.error is None or np.unique(wrong.got[wrong.doubtful()]).size < _FEWEST_TRUNCATED:
        return
    if not (check.storage and check.storage.is_half and check.slack is None and _is_widespread(wrong, _FEWEST_TO_TELL)):
        return
    # Beside an allowance of several ulps, any slight miss would fit.
    if np.mean(wrong.allowance < check.storage.half_ulp(wrong.expected)) >= 0.5:
        yield Distortion(TRUNCATED, check.op, functools.partial(_truncated, dtype=check.storage, got=check.got))


def _truncated(expected: Array, dtype: Dtype, got: Array) -> Array:
    if not isinstance(expected, Bounded):
        return expected

    def cut(values: Array) -> Array:
        spacing = 2 * dtype.half_ulp(values)
        return np.where(np.isfinite(values), np.trunc(values / spacing) * spacing, values)

    allowance = allowance_of(expected, expected.value)
    return expected.xp.make(np.clip(got, cut(expected.value - allowance), cut(expected.value + allowance)))


def coarser_arithmetic(check: Check, base: Hypothesis, wrong: Measure) -> Iterator[Hypothesis]:
    """Their bounds are wide, so they come after every cause that is sharp."""
    if not check.is_half or check.phase == "update":
        return
    names, is_widespread = list(dict.fromkeys(op.name for op in check.ops)), _is_widespread(wrong, 1)
    if check.phase == "backward" and len(names) == 1 and keeps_short_sums(names[0]) and _is_a_long_sum(check):
        yield base.but(coarser=Coarser(names[0], False, True, False), own_cause=KEPT_SUM)
    if is_widespread:
        yield from (base.but(coarser=Coarser(name, intermediates=True), own_cause=ROUNDED_TWICE) for name in names)
    for name in itertools.filterfalse(keeps_short_sums, names) if check.storage == FLOAT16 else ():
        yield base.but(coarser=Coarser(name, underflows=True), own_cause=UNDERFLOW)
    # Where short sums are allowed for, a longer one may show in a few elements only.
    summing = [name for name in names if is_widespread or keeps_short_sums(name)]
    for term_by_term, intermediates, name in itertools.product((False, True), (False, True), summing):
        yield base.but(coarser=Coarser(name, intermediates, True, term_by_term), own_cause=KEPT_SUM)


def _is_a_long_sum(check: Check) -> bool:
    """As a weight's gradient is. Where both would fit, the sum is then likelier than a rounding of its terms."""
    return bool(check.operands()[0].size > SHORT_SUM * check.got.size)


def may_have_drifted(check: Check) -> bool:
    """A long sum in half precision may be off by any amount, so a number that fits one such value says nothing."""
    return check.is_half and check.phase == "backward" and _is_a_long_sum(check)


def underflows(check: Check, base: Hypothesis) -> Iterator[Hypothesis]:
    """A divisor becomes zero, as Adam's does in float16."""
    if check.is_half:
        yield base.but(underflows=True, own_cause=UNDERFLOW)


def _is_widespread(wrong: Measure, fewest: int) -> bool:
    return wrong.error is not None and wrong.doubtful().sum() >= max(fewest, _LEAST_SHARE * wrong.error.size)


def sums_of_rows(check: Check, grad: SparseRows) -> Iterator[Hypothesis]:
    """An optimizer first adds up the repeated rows of a sparse gradient."""
    if check.is_half and grad.rows.size and np.bincount(grad.rows).max() > 2:
        for term_by_term in (False, True):
            yield Hypothesis(coarser=Coarser(check.op, False, True, term_by_term), own_cause=KEPT_SUM)


def partial_updates(check: Check, storage: Dtype) -> Iterator[Distortion]:
    """A half-precision kernel has a vectorised loop of its own. If that fails, only the remainder moves."""

    def skip(due: Bounded) -> Bounded:
        return due.xp.make(np.where(check.got == 0, 0.0, due.value), due.error)

    if storage.is_half and np.count_nonzero(check.got) < min(_WIDEST_VECTOR, check.got.size - _NARROWEST_VECTOR + 1):
        yield Distortion(_ONLY_THE_REMAINDER, check.op, skip)


def lost_updates(op: str, before: Array, after: Array) -> Iterator[Distortion]:
    """The new weight passes through half precision, or a change below that spacing is dropped."""
    got = after.astype(np.float64) - before

    def lose(due: Bounded, dtype: Dtype) -> Bounded:
        spacing = 2 * dtype.half_ulp(np.fmax(np.abs(before), np.abs(after)))
        is_held = (dtype.rounded(after) == after) & (np.abs(got - due.value) <= spacing / 2 + due.bound())
        is_dropped = (got == 0) & (np.abs(due.value) <= spacing)
        return due.xp.make(np.where(is_held | is_dropped, got, due.value), due.error)

    if got.size >= _FEWEST_TO_TELL:
        yield from (Distortion(LOST_UPDATE, op, functools.partial(lose, dtype=each)) for each in (FLOAT16, BFLOAT16))
