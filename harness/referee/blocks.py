"""Measures a large tensor a block at a time. Its errors, allowances and their ratios would each be a float64 copy."""

import numpy as np

from harness.ops.arrays import Array

from .bounded import Bounded
from .checks import Check
from .doubts import QUIET_ELEMENT, QUIET_NORM
from .hypotheses import TRUTH
from .layout import laid_out_like
from .measure import AGREES, Measure, errors_and_allowances

_BLOCK = 1 << 15
_LARGE = 4 * _BLOCK


def clear_pass(check: Check) -> Measure | None:
    """A measure without arrays, if the tensor passes, every value counts as judged, and nothing raises a doubt."""
    if check.got is None or check.got.size < _LARGE or check.slack is not None or check.undefined:
        return None
    if check.selected and (selected := check.selected()) is not None and np.array_equal(selected, check.got):
        return AGREES
    expected = check.expected(TRUTH)
    if not isinstance(expected, Bounded) or expected.error is None or expected.shape != check.got.shape:
        return None
    arrays = laid_out_like(expected.value, check.got), expected.value, expected.error
    squares, peaks = [], []
    for got, value, bound in np.nditer(arrays, ["external_loop", "buffered"], buffersize=_BLOCK):
        error, allowance = errors_and_allowances(got, expected.xp.make(value, bound), check.storage)
        ratios: Array = error / allowance
        if not (largest := ratios.max()) <= 1:
            return None
        squares.append((ratios.dot(ratios), error.dot(error), value.dot(value)))
        peaks.append((largest, error.max(), allowance.max()))
    usual_ratio, usual_error, typical = np.sqrt(np.sum(squares, axis=0) / check.got.size)
    largest_ratio, largest_error, largest_allowance = np.max(peaks, axis=0)
    ratio = float(max(largest_ratio, 2 * usual_ratio))
    is_quiet = usual_error < QUIET_NORM * typical and largest_error < QUIET_ELEMENT * typical
    return Measure(ratio) if ratio <= 1 and is_quiet and largest_allowance < typical < np.inf else None
