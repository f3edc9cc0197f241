"""Every way in which a value can escape the referee's allowance. Each module has its rows, and this applies them."""

import numpy as np

from harness.referee.bounded import Bounded
from harness.referee.checks import DOES_NOT_APPLY, Check
from harness.referee.hypotheses import TRUTH, Hypothesis, has_floats
from harness.referee.measure import Measure
from harness.results import Reason

from .attempt import CheckAttempt, Exemption
from .undefined import UNDEFINED
from .vacuous import VACUOUS
from .valid import FOR_INTEGERS, QUICK, VALID

_STORED_CONSTANTS = 1e-5
"""A relative error above this does not come from keeping constants in float32."""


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
        _apply(attempt, FOR_INTEGERS if thorough else FOR_INTEGERS[:1])
        return attempt.measure
    if not thorough and check.is_stretch and attempt.measure.relative()[0] > _STORED_CONSTANTS:
        return attempt.measure
    # A framework may keep an argument in float32 and compute exactly with that. All elements then follow it.
    other = without_undefined(check, hypothesis.but(rounded_arguments=True)) if has_arguments else None
    if other and other.measure.passes:
        return other.measure
    _apply(attempt, VALID if thorough else QUICK)
    if other and thorough and not attempt.measure.passes and _comes_nearer(other, attempt):
        attempt = other
    if hypothesis == TRUTH:
        check.settled[hypothesis] = attempt.measure
    return attempt.measure


def _comes_nearer(rounded: CheckAttempt, exact: CheckAttempt) -> bool:
    """A rounded threshold moves a value to its other side. That jump is not the size of whatever else is off."""
    error = exact.measure.error
    if rounded.measure.error is None or not np.any(np.fmax(2 * rounded.measure.error, exact.measure.allowance) < error):
        return False
    _apply(rounded, VALID)
    return 2 * rounded.measure.relative()[1] < exact.measure.relative()[1]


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
