"""Values that agree with the referee, and would whatever the kernel did."""

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import FLOAT32
from harness.referee.measure import SAFETY, root_mean_square
from harness.results import Reason

from .attempt import CheckAttempt, Exemption

_NEGLIGIBLE = 2.0**-4
_UNDERFLOW = 64 * FLOAT32.smallest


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


VACUOUS = (
    Exemption(Reason.NAN, _nan_passed_on),
    Exemption(Reason.WIDE, _allowance_past_the_values),
    Exemption(Reason.LOST_UPDATE, _lost_to_rounding),
)
"""These excuse nothing. They count values whose agreement says nothing about the kernel."""
