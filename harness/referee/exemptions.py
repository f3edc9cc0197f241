"""Every way in which a value can escape the referee's allowance, and the elements that each one covers."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOAT32
from harness.ops.windows import Spatial
from harness.results import Reason

from .bounded import Bounded
from .bounded.array import value_of
from .bounded.halves import Half
from .changes import variants_of
from .checks import DOES_NOT_APPLY, Check
from .hypotheses import TRUTH, Hypothesis, has_floats
from .measure import MANY, SAFETY, Measure, root_mean_square
from .reach import reached, with_neighbours

_HEADROOM = 16
"""A result this close to the largest number may overflow on the way, as in x * relu6(x + 3) / 6."""
_NEGLIGIBLE = 2.0**-4
_UNDERFLOW = 64 * FLOAT32.smallest
_NEAR = 128
"""Inherited errors that fall alike raise a chain's bound by the root of its sums' length, or about this."""
_ROUTINGS = 32
_SLIGHT_FACTOR = 0.05
"""No kink changes a slope by this little."""
_STORED_CONSTANTS = 1e-5
"""A relative error above this does not come from keeping constants in float32."""


@dataclass
class CheckAttempt:
    """A check under a hypothesis, as far as it has been settled."""

    check: Check
    hypothesis: Hypothesis
    expected: Array
    measure: Measure

    @functools.cached_property
    def floats(self) -> list[Array]:
        return [operand for operand in self.check.operands() if operand.dtype.kind == "f"]

    def has(self, kind: Callable[[Array], Array]) -> bool:
        return any(kind(operand).any() for operand in self.floats)

    def under(self, **changed: object) -> Array:
        return self.check.expected(self.hypothesis.but(**changed))

    def nearer(self, other: Array) -> Array:
        """The elements that another valid answer, or a wider bound, makes right."""
        ratios = self.check.against(other).ratios()
        return (ratios <= 1) & (2 * ratios < self.measure.ratios())


# Values that agree with the referee, and would whatever the kernel did.


def _nan_passed_on(attempt: CheckAttempt) -> Array:
    return np.isnan(attempt.measure.expected)


def _allowance_past_the_values(attempt: CheckAttempt) -> Array:
    """A result that cancels to nothing, or saturates, is still held to the size of its operands."""
    measure, slack = attempt.measure, attempt.check.slack
    finite = np.isfinite(measure.expected)
    wide = finite & (measure.allowance > root_mean_square(np.where(finite, measure.expected, 0)))
    if slack is not None:
        wide &= measure.allowance > 8 * SAFETY * slack
    if not wide.any():
        return wide
    sizes = (np.abs(each[np.isfinite(each)]).max(initial=0) for each in attempt.floats)
    return wide & (measure.allowance > max(_NEGLIGIBLE * min([1, *filter(None, sizes)]), _UNDERFLOW))


def _lost_to_rounding(attempt: CheckAttempt) -> Array:
    """A half-precision weight stays as it is, whether this change is right or is never made."""
    check, measure = attempt.check, attempt.measure
    return check.slack is not None and check.is_half and (measure.got == 0) & (measure.expected != 0)


# Values that differ from the referee's, where the maths does not say what is right.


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


# Values that differ from the referee's, and are held to another valid answer or to a wider bound.


def _at_a_kink(attempt: CheckAttempt) -> Array:
    if attempt.check.is_chain or not any(op.has_kinks for op in attempt.check.ops):
        return False
    sides = [attempt.expected, attempt.under(nudge=-1), attempt.under(nudge=1)]
    values, bound = np.stack([side.value for side in sides]), np.max([side.bound() for side in sides], axis=0)
    return attempt.nearer(attempt.expected.xp.make(_nearest(attempt.check, values), bound))


def _nearest(check: Check, sides: Array) -> Array:
    if check.phase == "backward":
        # np.clip would keep a NaN, and so pass it.
        return np.fmin(np.fmax(check.got, sides.min(axis=0)), sides.max(axis=0))
    # Between the two sides of a jump there is no valid value.
    return np.take_along_axis(sides, np.abs(sides - check.got).argmin(axis=0)[None], axis=0)[0]


def _at_a_tie(attempt: CheckAttempt) -> Array:
    """A split of a gradient takes a division and a sum, and may move the rounding to other elements."""
    check, expected = attempt.check, attempt.expected
    if check.tie is None or attempt.hypothesis.distortion or (split := check.tie(attempt.hypothesis)) is None:
        return False
    if not isinstance(expected, Bounded):
        return split == attempt.measure.got
    bound = expected.bound().max() + 2 * expected.xp.unit * np.abs(split)
    return (split != expected.value) & attempt.nearer(expected.xp.make(np.asarray(split, np.float64), bound))


def _after_a_hidden_choice(attempt: CheckAttempt) -> Array:
    """A value that the run does not show lies within its rounding of a kink or a tie. Its jump joins the bound."""
    check, expected = attempt.check, attempt.expected
    if not check.is_chain or not any(map(_chooses, check.ops)) or _is_slightly_scaled(attempt):
        return False
    first, *later = check.ops
    if check.tie and first.has_ties and not any(map(_chooses, later)):
        # The tied values are in sight, so the row for ties has had the last word.
        return False
    bound = attempt.under(undecided=True).bound()
    sides = [expected, attempt.under(nudge=-1), attempt.under(nudge=1)]
    values = np.stack([side.value for side in sides])
    spread, usual = np.ptp(values, axis=0), np.max([side.bound() for side in sides], axis=0)
    # Recurrent ops and comparisons choose inside their kernels, which only the two sides show.
    is_open = (bound > 2 * expected.bound()) | (spread > SAFETY * usual)
    # Several choices may each go either way. A single one keeps the value between its two sides.
    is_single = (spread > SAFETY * usual) & (np.abs(bound - spread) <= SAFETY * usual)
    bound = np.where(is_single, usual, np.fmax(bound, np.where(spread > SAFETY * usual, spread, 0)))
    return is_open & attempt.nearer(expected.xp.make(_nearest(check, values), bound))


def _after_a_hidden_route(attempt: CheckAttempt) -> Array:
    """Positions that the run does not show were chosen at a tie, or within rounding of one."""
    check, expected = attempt.check, attempt.expected
    hidden = check.ops[:-1] if check.phase == "forward" else check.ops
    ranks = any(op.routes or op.giving_indices() for op in hidden)
    if not check.is_chain or not (ranks or any(op.other_ways() for op in hidden)):
        return False
    distinct = [value_of(expected)]
    for draw in range(1, _ROUTINGS + 1):
        if check.against(other := attempt.under(rerouted=draw)).passes:
            return attempt.measure.ratios() > 0
        if not any(np.array_equal(value_of(other), each, equal_nan=True) for each in distinct):
            distinct.append(value_of(other))
    # The draws have tried both sides of a single choice, but not every mix of several.
    if len(distinct) <= 2 or not ranks:
        return False
    spread = np.ptp(np.array(distinct, np.float64), axis=0)
    if not isinstance(expected, Bounded):
        return (spread > 0) & (attempt.measure.error <= 2 * spread)
    if _is_slightly_scaled(attempt):
        return False
    widened = check.against(expected.xp.make(expected.value, expected.bound() + spread / 2))
    return (spread > expected.bound()) & (widened.ratios() <= 1)


def _chooses(op: Op) -> bool:
    return (
        op.has_kinks
        or (op.has_ties and not op.routes and not op.giving_indices())
        or op.arguments.get("nonlinearity") == "relu"
    )


def _is_slightly_scaled(attempt: CheckAttempt) -> bool:
    got, due = attempt.measure.got, attempt.measure.expected
    factor = float(np.vdot(got, due) / np.vdot(due, due))
    if not abs(factor - 1) < _SLIGHT_FACTOR or np.unique(got).size < MANY:
        return False
    return attempt.check.against(attempt.expected.xp.make(due * factor, attempt.expected.bound())).passes


def _roundings_fall_alike(attempt: CheckAttempt) -> Array:
    """Only where adding the same terms in float32, one by one, shows an error of that size."""
    if (xp := attempt.expected.xp).dtype != FLOAT32:
        return False
    # Adding one by one is slow, and nothing past the worst case can come of it, unless the terms have errors too.
    if attempt.check.is_chain or (isinstance(xp, Half) and xp.rounds_inside):
        is_possible = attempt.measure.ratio < _NEAR
    else:
        is_possible = attempt.nearer(attempt.under(worst_case=True)).any()
    return is_possible and attempt.nearer(attempt.under(in_order=True, undecided=attempt.check.is_chain))


def _loosened(attempt: CheckAttempt) -> Array:
    return attempt.check.widen > 1 and attempt.measure.ratios() <= attempt.check.widen


@dataclass(frozen=True)
class Exemption:
    reason: Reason
    covers: Callable[[CheckAttempt], Array]
    """A mask of the elements, or False for none."""


VACUOUS = (
    Exemption(Reason.NAN, _nan_passed_on),
    Exemption(Reason.WIDE, _allowance_past_the_values),
    Exemption(Reason.LOST_UPDATE, _lost_to_rounding),
)
"""These excuse nothing. They count values whose agreement says nothing about the kernel."""
UNDEFINED = (
    Exemption(Reason.NAN, _undefined),
    Exemption(Reason.INFINITY, _infinities_meet),
    Exemption(Reason.ZERO_WEIGHT, _spread_by_zero_weights),
    Exemption(Reason.OVERFLOW, _overflow),
    Exemption(Reason.EARLIER_FAULT, _after_an_earlier_fault),
)
"""Found under the case's own maths, and then left out of the search for a cause."""
VALID = (
    Exemption(Reason.KINK, _at_a_kink),
    Exemption(Reason.TIE, _at_a_tie),
    Exemption(Reason.HIDDEN_CHOICE, _after_a_hidden_route),
    Exemption(Reason.HIDDEN_CHOICE, _after_a_hidden_choice),
    Exemption(Reason.SUM_ORDER, _roundings_fall_alike),
    Exemption(Reason.LOOSENED, _loosened),
)
"""Tried under any hypothesis. A value that they cover is still held to something."""
_FOR_INTEGERS = tuple(row for row in VALID if row.covers in (_at_a_tie, _after_a_hidden_route))
_QUICK = tuple(row for row in VALID if row.reason in (Reason.KINK, Reason.TIE, Reason.LOOSENED))


def without_undefined(check: Check, hypothesis: Hypothesis) -> CheckAttempt:
    """The first measure. Under the case's own maths, the check also learns which elements have no right value."""
    expected = check.expected(hypothesis)
    attempt = CheckAttempt(check, hypothesis, expected, check.against(expected))
    if not attempt.measure.passes and attempt.measure.error is not None and hypothesis == TRUTH and check.operands():
        _apply(attempt, UNDEFINED)
        check.undefined.update(attempt.measure.exempt)
    return attempt


def judged(check: Check, hypothesis: Hypothesis, thorough: bool = True) -> Measure:
    """The measure under a hypothesis, without the elements that need an exemption and have one.

    A search for a cause tries hundreds of hypotheses, and leaves out the slow rows by not being `thorough`.
    """
    if thorough and check.settled and hypothesis in check.settled:
        return check.settled[hypothesis]
    attempt = without_undefined(check, hypothesis)
    if attempt.measure.passes or attempt.measure.error is None:
        return attempt.measure
    has_arguments = any(has_floats(value) for each in check.suspects() for value in each.definition.arguments.values())
    # PyTorch brings some scalars to the tensor's dtype, as in x > 0.1 or x + 0.1, and Paddle a window's share.
    may_be_half = check.phase != "update" and check.is_half
    if may_be_half and (rounded := check.against(attempt.under(half_arguments=True))).passes:
        return rounded
    if not isinstance(attempt.expected, Bounded):
        _apply(attempt, _FOR_INTEGERS if thorough else _FOR_INTEGERS[:1])
        return attempt.measure
    if not thorough and check.is_stretch and attempt.measure.relative()[0] > _STORED_CONSTANTS:
        return attempt.measure
    # A framework may keep an argument in float32 and compute exactly with that. All elements then follow it.
    if has_arguments:
        rounded = check.against(attempt.under(rounded_arguments=True))
        if rounded.passes:
            return rounded
    _apply(attempt, VALID if thorough else _QUICK)
    if hypothesis == TRUTH:
        check.settled[hypothesis] = attempt.measure
    return attempt.measure


def _apply(attempt: CheckAttempt, rows: tuple[Exemption, ...]) -> None:
    for row in rows:
        try:
            covered = row.covers(attempt) & attempt.measure.doubtful()
        except DOES_NOT_APPLY:
            # Another side of a kink may lead into a branch that the run did not take.
            continue
        if covered.any():
            attempt.measure = attempt.measure.without(row.reason, covered)
        if attempt.measure.passes:
            return


def not_judged(check: Check, measure: Measure) -> dict[Reason, int]:
    """How many of a check's values were not judged, by reason. A value counts once."""
    may_be_lost = check.slack is not None and check.is_half
    if measure.error is None or (not measure.exempt and measure.is_telling() and not may_be_lost):
        return {}
    counts: dict[Reason, int] = {}
    attempt, left = CheckAttempt(check, TRUTH, None, measure), measure.error <= measure.allowance
    for reason, covered in (*measure.exempt.items(), *((row.reason, row.covers(attempt)) for row in VACUOUS)):
        if count := int(np.count_nonzero(covered & left)):
            counts[reason] = counts.get(reason, 0) + count
            left = left & ~covered
    return counts
