"""Holds a recorded tensor against the referee's value and its allowance."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import Dtype
from harness.results import Element, Reason

from .bounded import Bounded
from .bounded.array import value_of
from .layout import laid_out_like

SAFETY = 4
"""The allowance over the error bound. Library functions such as exp may be off by two ulps, or four units."""
MANY = 16
"""From this many elements on, their errors average out, and their root mean square gets half the allowance."""
_WORST_SHOWN = 5


@dataclass(slots=True)
class Measure:
    ratio: float
    """Error over allowance. Infinite where the two cannot be compared by value."""
    problem: str | None = None
    """Why they cannot."""
    got: Array = None
    expected: Array = None
    error: Array = None
    allowance: Array = None
    exempt: Mapping[Reason, Array] = field(default_factory=dict)
    """The elements that are left out of `error`."""
    is_misshapen: bool = False
    typical: float = 0.0
    """The root mean square of `expected`."""
    rounded_to: Dtype | None = None
    """If set, `error` is what goes beyond the rounding to this dtype."""

    @property
    def passes(self) -> bool:
        return self.ratio <= 1

    def ratios(self) -> Array:
        return np.where(self.error == 0, 0.0, np.nan_to_num(self.error / self.allowance, nan=np.inf, posinf=np.inf))

    def doubtful(self) -> Array:
        """The elements that fail, or that may raise the root mean square too far."""
        return self.ratios() > (0.5 if self.error.size >= MANY else 1)

    def without(self, reason: Reason, covered: Array) -> "Measure":
        rest = dataclasses.replace(self, error=np.where(covered, 0.0, self.error))
        exempt = {**self.exempt, reason: covered | self.exempt.get(reason, False)}
        judged = rest.ratios()[~np.logical_or.reduce(list(exempt.values()))]
        return dataclasses.replace(rest, ratio=_overall(judged, judged.max(initial=0)), exempt=exempt)

    def is_telling(self, widen: float = 1) -> bool:
        """Whether all values are finite and larger than any allowance, on the whole. Most tensors are."""
        return bool(widen * self.allowance.max() < self.typical < math.inf)

    def relative(self, slack: Array = None) -> tuple[float, float]:
        """The error beyond `slack`, over the size of the values: in the norm, and at the worst element."""
        if self.error is None:
            return (0.0, 0.0) if self.passes else (math.inf, math.inf)
        error = self.error if slack is None else np.maximum(self.error - slack, 0)
        size = np.abs(self.expected)
        if not math.isfinite(typical := root_mean_square(size)):
            size = np.where(np.isfinite(size), size, 0)
            typical = root_mean_square(size)
        if not typical:
            return (math.inf, math.inf) if error.any() else (0.0, 0.0)
        return root_mean_square(error) / typical, float((error / np.maximum(size, typical)).max())

    def is_within(self, norm: float, element: float, slack: Array = None) -> bool:
        """Whether `relative` stays within these limits. Most tensors are far below them, which is quicker to see."""
        if self.error is not None:
            typical = self.typical
            if root_mean_square(self.error) < norm * typical < math.inf and self.error.max() < element * typical:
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


def root_mean_square(values: Array) -> float:
    flat = values.ravel("K")
    return math.sqrt(float(flat.dot(flat)) / flat.size)


def _overall(ratios: Array, largest: float) -> float:
    if ratios.size < MANY or not math.isfinite(largest):
        return float(largest)
    overall = float(max(largest, 2 * min(root_mean_square(ratios), largest)))
    # Copies of one value have one error, which cannot average out.
    return float(largest) if largest <= 1 < overall and np.unique(ratios).size < MANY else overall


def measure(got: Array, expected: Array, storage: Dtype | None = None, rounding: Array = None) -> Measure:
    """A `Bounded` value has its allowance; a plain array must be met exactly; None is a missing gradient.

    With a narrower `storage`, the result must be the rounding of some value within the allowance. `rounding`
    is then the most that this can move it, where that does not follow from the value itself.
    """
    if got is None or expected is None:
        if got is expected:
            return AGREES
        return Measure(math.inf, "is missing" if got is None else "is there, though nothing leads to it")
    if got.shape != expected.shape:
        problem = f"has the shape {list(got.shape)}, expected {list(expected.shape)}"
        return Measure(math.inf, problem, is_misshapen=True)
    value = np.asarray(value_of(expected))
    got = laid_out_like(value, got)
    if (not isinstance(expected, Bounded) or expected.error is None) and (got == value).all():
        return AGREES
    error, allowance = errors_and_allowances(got, expected, storage, rounding)
    rounded_to = _narrower(storage, expected)
    storage = rounded_to or (expected.xp.dtype if isinstance(expected, Bounded) else None)
    ratios = error / allowance
    if not math.isfinite(ratio := float(ratios.max())):
        allowance = np.where(np.isfinite(value), np.where(np.isnan(allowance), np.inf, allowance), _NO_ALLOWANCE)
        agrees = (got == value) | (np.isnan(value) & np.isnan(got))
        # A finite error is kept even where nothing bounds it, so that it raises a doubt.
        agrees |= (allowance == np.inf) & ~np.isfinite(error)
        if storage:
            # In half precision, a quotient that is left open does not excuse an infinity.
            reach = np.fmin(allowance, np.abs(value)) if storage.is_half else allowance
            agrees |= (got == np.sign(value) * np.inf) & (np.abs(value) + reach > storage.largest)
        error = np.where(agrees, 0.0, np.where(np.isnan(error), np.inf, error))
        ratios = np.where(agrees, 0.0, error / allowance)
        ratio = float(ratios.max())
    typical = root_mean_square(value)
    return Measure(_overall(ratios, ratio), None, got, value, error, allowance, typical=typical, rounded_to=rounded_to)


def _narrower(storage: Dtype | None, expected: Array) -> Dtype | None:
    return storage if storage and isinstance(expected, Bounded) and storage.bits < expected.xp.dtype.bits else None


def errors_and_allowances(
    got: Array, expected: Array, storage: Dtype | None, rounding: Array = None
) -> tuple[Array, Array]:
    value = np.asarray(value_of(expected))
    error = np.asarray(np.subtract(value, got, dtype=np.float64))
    np.abs(error, out=error)
    allowance = allowance_of(expected, value)
    if narrower := _narrower(storage, expected):
        error -= narrower.half_ulp(np.abs(value) + np.fmin(allowance, error)) if rounding is None else rounding
        np.maximum(error, 0, out=error)
    return error, allowance


def allowance_of(expected: Array, value: Array) -> Array:
    if not isinstance(expected, Bounded):
        return np.full(value.shape, _NO_ALLOWANCE)
    # Even a result that could be exact may be rounded once.
    bound = np.asarray(np.abs(value))
    bound *= expected.xp.unit
    if expected.error is not None:
        np.maximum(bound, expected.error, out=bound)
    bound += expected.xp.smallest
    bound *= SAFETY
    return bound
