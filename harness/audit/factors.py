"""Finds a factor on a whole half-precision result that is too small to show in any one element.

A kernel that rounds inside has an allowance of an ulp or more. But its roundings fall to both sides, so over thousands
of elements the slope of its errors against the true values is near zero.
"""

import dataclasses

import numpy as np

from harness.ops.arrays import HostArray
from harness.ops.dtypes import Dtype
from harness.referee.bounded import Bounded
from harness.referee.checks import Check, Problem
from harness.referee.fitting import number_text
from harness.referee.hypotheses import TRUTH, Cause

_FEWEST = 1000
"""Different values. Equal ones are rounded alike."""
_DEVIATIONS = 6
_LEAST = 2.0**-12
"""The CPU's half-precision kernels approximate functions to half of this."""


def with_factor(check: Check) -> Check:
    """With that as its problem, if it has one and would pass."""
    if check.problem or not check.storage or not check.storage.is_half or check.got is None or check.got.size < _FEWEST:
        return check
    expected = check.expected(TRUTH)
    if not isinstance(expected, Bounded) or expected.shape != check.got.shape:
        return check
    slope, deviation = _slope(check.got, expected, check.storage)
    if not abs(slope) > max(_DEVIATIONS * deviation, _LEAST):
        return check
    if np.unique(expected.value.astype(np.float32)).size < max(_FEWEST, np.count_nonzero(check.got) / 2):
        return check
    if not check.against(expected).passes:
        return check
    cause = Cause("factor", f"the result is scaled by {number_text(1 + float(f'{slope:.1g}'))}", True)
    text = f"is {abs(slope):.1e} too {'large' if slope > 0 else 'small'} on average over {check.got.size:,} elements, "
    return dataclasses.replace(check, problem=Problem(text + f"where rounding explains {deviation:.0e}", cause))


def _slope(got: HostArray, expected: Bounded, storage: Dtype) -> tuple[float, float]:
    """By weighted least squares, with its standard error.

    Elements of one row or one channel may share a rounding. So the error is also estimated from whole slices, along
    and across each axis, and the largest estimate counts.
    """
    due, noise = expected.value, expected.bound() + storage.half_ulp(expected.value)
    errors = got - storage.rounded(due)
    is_usable = np.isfinite(errors) & np.isfinite(noise) & (np.abs(due) > storage.smallest / storage.unit)
    due, errors = (np.where(is_usable, each / noise, 0) for each in (due, errors))
    total = np.square(due).sum()
    slope = (due * errors).sum() / total
    residuals, axes = due * (errors - slope * due), range(due.ndim)
    groups = [(), *((axis,) for axis in axes), *(tuple(set(axes) - {axis}) for axis in axes)]
    return float(slope), float(max(np.linalg.norm(residuals.sum(group).ravel()) for group in groups) / total)
