"""Holds a recorded tensor against the referee's value and its allowance."""

import math
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import Array
from harness.results import Element

from .bounded import Bounded
from .layout import laid_out_like

SAFETY = 4
"""The allowance over the error bound. Library functions such as exp may be off by two ulps, or four units."""
MANY = 16
"""From this many elements on, their errors average out, and their root mean square gets half the allowance."""
_HEADROOM = 16
"""A result this close to the largest number may overflow on the way, as in x * relu6(x + 3) / 6."""
_WORST_SHOWN = 5


@dataclass(frozen=True)
class Measure:
    ratio: float
    """Error over allowance. Infinite where the two cannot be compared by value."""
    problem: str | None = None
    """Why they cannot."""
    got: Array = None
    expected: Array = None
    error: Array = None
    allowance: Array = None

    @property
    def passes(self) -> bool:
        return self.ratio <= 1

    def relative(self, slack: Array = None) -> tuple[float, float]:
        """The error beyond `slack`, over the size of the values: in the norm, and at the worst element."""
        if self.error is None:
            return (0.0, 0.0) if self.passes else (math.inf, math.inf)
        error = self.error if slack is None else np.maximum(self.error - slack, 0)
        size = np.abs(self.expected)
        if not math.isfinite(typical := _root_mean_square(size)):
            size = np.where(np.isfinite(size), size, 0)
            typical = _root_mean_square(size)
        if not typical:
            return (math.inf, math.inf) if error.any() else (0.0, 0.0)
        return _root_mean_square(error) / typical, float((error / np.maximum(size, typical)).max())

    def is_within(self, norm: float, element: float, slack: Array = None) -> bool:
        """Whether `relative` stays within these limits. Most tensors are far below them, which is quicker to see."""
        if self.error is not None:
            typical = _root_mean_square(self.expected)
            if _root_mean_square(self.error) < norm * typical < math.inf and self.error.max() < element * typical:
                return True
        in_norm, at_element = self.relative(slack)
        return not (in_norm > norm or at_element > element)

    def worst(self) -> list[Element]:
        if self.error is None:
            return []
        ratios = np.nan_to_num(self.error / self.allowance, nan=0.0).ravel()
        count = min(_WORST_SHOWN, ratios.size)
        largest = sorted(np.argpartition(ratios, -count)[-count:], key=lambda flat: (-ratios[flat], flat))
        indices = [np.unravel_index(flat, self.error.shape) for flat in largest if ratios[flat]]
        return [
            Element(
                index=list(map(int, index)),
                value=float(self.got[index]),
                expected=float(self.expected[index]),
                allowance=float(self.allowance[index]),
            )
            for index in indices
        ]

    def outside(self) -> int:
        return int(np.count_nonzero(self.error > self.allowance))


AGREES = Measure(0.0)
_NO_ALLOWANCE = np.finfo(np.float64).smallest_subnormal


def _root_mean_square(values: Array) -> float:
    flat = values.ravel("K")
    return math.sqrt(float(flat @ flat) / flat.size)


def measure(got: Array, expected: Array, widen: float = 1, undefined_passes: bool = False) -> Measure:
    """A `Bounded` value has its allowance; a plain array must be met exactly; None is a missing gradient.

    With `undefined_passes`, anything may stand where the expected value is NaN.
    """
    if got is None or expected is None:
        if got is expected:
            return AGREES
        return Measure(math.inf, "is missing" if got is None else "is there, though nothing leads to it")
    if got.shape != expected.shape:
        return Measure(math.inf, f"has the shape {list(got.shape)}, expected {list(expected.shape)}")
    value = np.asarray(expected.value if isinstance(expected, Bounded) else expected)
    got = laid_out_like(value, got)
    if (not isinstance(expected, Bounded) or expected.error is None) and np.array_equal(got, value):
        return AGREES
    error = np.asarray(np.subtract(value, got, dtype=np.float64))
    np.abs(error, out=error)
    allowance = allowance_of(expected, value, widen)
    ratios = error / allowance
    if not math.isfinite(ratio := float(ratios.max())):
        allowance = np.where(np.isfinite(value), np.where(np.isnan(allowance), np.inf, allowance), _NO_ALLOWANCE)
        excused = (got == value) | (np.isnan(value) & (np.isnan(got) | undefined_passes))
        # A finite error is kept even where nothing bounds it, so that it raises a doubt.
        excused |= (allowance == np.inf) & ~np.isfinite(error)
        if isinstance(expected, Bounded):
            excused |= (got == np.sign(value) * np.inf) & (np.abs(value) > expected.xp.largest / _HEADROOM)
        error = np.where(excused, 0.0, np.where(np.isnan(error), np.inf, error))
        ratios = np.where(excused, 0.0, error / allowance)
        ratio = float(ratios.max())
    if ratios.size >= MANY and math.isfinite(ratio):
        ratio = max(ratio, 2 * min(_root_mean_square(ratios), ratio))
    return Measure(ratio, None, got, value, error, allowance)


def allowance_of(expected: Array, value: Array, widen: float) -> Array:
    if not isinstance(expected, Bounded):
        return np.full(value.shape, _NO_ALLOWANCE)
    # Even a result that could be exact may be rounded once.
    bound = np.asarray(np.abs(value))
    bound *= expected.xp.unit
    if expected.error is not None:
        np.maximum(bound, expected.error, out=bound)
    bound += expected.xp.smallest
    bound *= SAFETY * widen
    return bound
