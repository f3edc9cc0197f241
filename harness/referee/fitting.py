"""Finds the one number that makes a hypothesis fit."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from harness.ops.arrays import Array

from .measure import Measure

_NEWTON_STEPS = 12
_MOST_DIGITS = 12


def fit(measure_at: Callable[[float], Measure | None], starts: Sequence[float], weights: Array) -> float | None:
    """The number with the least weighted squared error, by Gauss-Newton from the best of `starts`."""

    def residual(number: float) -> Array:
        measured = measure_at(number)
        if measured is None or (measured.error is None and not measured.passes):
            return None
        if measured.error is None:
            return np.zeros(weights.size)
        signed = np.sign(measured.got - measured.expected) * measured.error
        difference = np.where(measured.error == 0, 0, signed * weights).ravel()
        return difference if np.isfinite(difference).all() else None

    def cost(difference: Array) -> float:
        return math.inf if difference is None else float(difference @ difference)

    best, difference = min(((start, residual(start)) for start in starts), key=lambda tried: cost(tried[1]))
    for _ in range(_NEWTON_STEPS):
        probe = (abs(best) or 1e-6) * 1e-6
        if difference is None or (moved := residual(best + probe)) is None:
            break
        slope = (difference - moved) / probe
        if not cost(slope):
            break
        stride = float(slope @ difference) / cost(slope)
        tried = ((best + stride * part, residual(best + stride * part)) for part in (1, 0.5, 0.1))
        better = next((each for each in tried if cost(each[1]) < 0.9 * cost(difference)), None)
        if better is None:
            break
        best, difference = better
    return None if difference is None else best


def roundings(number: float, near: float) -> Iterator[float]:
    """The number with ever more significant digits, in itself or in its distance from `near`."""
    for digits in range(1, _MOST_DIGITS + 1):
        yield float(f"{number:.{digits}g}")
        yield float(f"{near + float(f'{number - near:.{digits}g}'):.15g}")


def number_text(number: float) -> str:
    """As people write it: 1e-5, 0.001, 2."""
    text = f"{number:.0e}" if 0 < abs(number) < 1e-3 and float(f"{number:.0e}") == number else f"{number:.12g}"
    return text.replace("e-0", "e-")
