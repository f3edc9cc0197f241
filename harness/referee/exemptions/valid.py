"""Values that differ from the referee's, and are held to another valid answer or to a wider bound."""

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOAT32
from harness.ops.recurrent import Recurrent
from harness.referee.bounded import Bounded
from harness.referee.bounded.array import value_of
from harness.referee.bounded.halves import Half
from harness.referee.chains import JITTERS, least_cap
from harness.referee.checks import Check
from harness.referee.hypotheses import TRUTH
from harness.referee.measure import MANY, SAFETY
from harness.results import Reason

from .attempt import CheckAttempt, Exemption

_NEAR = 128
"""Inherited errors that fall alike raise a chain's bound by the root of its sums' length, or about this."""
_MOST = 0.9
_ROUTINGS = 32
_SLIGHT_FACTOR = 0.05
"""No kink changes a slope by this little."""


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
    # Where several meet in many elements, a few of those look like a single one by chance.
    is_single &= is_single.sum() >= _MOST * np.count_nonzero(spread > SAFETY * usual)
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
    if not is_possible:
        return False
    in_order = attempt.hypothesis.but(in_order=True, undecided=attempt.check.is_chain)
    if attempt.check.is_chain and attempt.hypothesis == TRUTH:
        # Measuring the cap takes five more such passes. Mostly the least that it can be is enough.
        uncapped = attempt.check.expect(in_order)
        covered = attempt.nearer(xp.make(uncapped.value, np.fmin(uncapped.bound(), least_cap(uncapped))))
        if attempt.measure.without(Reason.SUM_ORDER, covered).passes:
            return covered
    return attempt.nearer(attempt.check.expected(in_order))


def _carried_through_time(attempt: CheckAttempt) -> Array:
    """A gradient may fade more slowly than the bound, whose errors add as a random walk at each time step."""
    check, expected = attempt.check, attempt.expected
    if check.phase != "backward" or not any(isinstance(op, Recurrent) for op in check.ops):
        return False
    if attempt.measure.ratio > SAFETY or attempt.hypothesis != TRUTH or _is_slightly_scaled(attempt):
        return False
    moved = np.max([np.abs(check.expect(jitter).value - expected.value) for jitter in JITTERS], axis=0)
    return attempt.nearer(expected.xp.make(expected.value, np.fmax(expected.bound(), moved)))


def _loosened(attempt: CheckAttempt) -> Array:
    return attempt.check.widen > 1 and attempt.measure.ratios() <= attempt.check.widen


VALID = (
    Exemption(Reason.KINK, _at_a_kink),
    Exemption(Reason.TIE, _at_a_tie),
    Exemption(Reason.HIDDEN_CHOICE, _after_a_hidden_route),
    Exemption(Reason.HIDDEN_CHOICE, _after_a_hidden_choice),
    Exemption(Reason.SUM_ORDER, _roundings_fall_alike),
    Exemption(Reason.SUM_ORDER, _carried_through_time),
    Exemption(Reason.LOOSENED, _loosened),
)
"""Tried under any hypothesis. A value that they cover is still held to something."""
FOR_INTEGERS = tuple(row for row in VALID if row.covers in (_at_a_tie, _after_a_hidden_route))
QUICK = tuple(row for row in VALID if row.reason in (Reason.KINK, Reason.TIE, Reason.LOOSENED))
