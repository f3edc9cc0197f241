"""How each arithmetic operation passes errors on, and what it adds of its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.ops.arrays import Array, erf
from harness.ops.dtypes import FLOAT32, FLOAT64, Dtype

from .array import Bounded
from .norms import norm_of_terms
from .tiles import transformed_terms

_DOUBT = 16
"""The widest dtype has none to be rerun in, so its unit takes in the whole range of doubt."""
_TF32_UNIT = 2.0**-10
_ERF_POLYNOMIAL = 1.5e-7
"""The error of Abramowitz and Stegun's formula 7.1.26, which vectorised float32 kernels use for erf."""
_LOG_POLYNOMIAL = 2.0**-24
"""Vectorised float32 kernels for log, NumPy's among them, are up to 3.83 ulps off: twice what other functions are."""


def _total(first: Array, second: Array) -> Array:
    if first is None or second is None:
        return second if first is None else first
    return first + second


def _scaled(error: Array, slope: Array) -> Array:
    return None if error is None else error * np.abs(slope)


def _squared(norm: Array) -> Array:
    return np.square(norm, dtype=np.float64)


class Rounding:
    """First-order running error analysis of the arithmetic of one dtype.

    `constants` is the dtype that scalar constants are kept in. With `worst_case`, every rounding in a
    sum falls the same way; without it they fall at random. With `tf32`, matrix products cut their
    operands to ten bits. With `tiled`, a convolution may be computed by Winograd's method or by FFT.
    """

    def __init__(
        self,
        dtype: Dtype,
        constants: str | None = None,
        worst_case: bool = False,
        tf32: bool = False,
        tiled: bool = False,
    ) -> None:
        self.tiled = tiled
        self.tf32 = tf32 and dtype == FLOAT32
        self.dtype = dtype
        self.unit = dtype.unit * (1 if dtype.wider else _DOUBT)
        self.constants = np.dtype(constants or dtype.name).type
        self.worst_case = worst_case or not dtype.wider
        # Results below the smallest normal number may be flushed to zero, and the square of an error
        # below 1e-150 is lost here.
        self.smallest = max(dtype.smallest, 1e-150)
        self.limit = FLOAT64.largest
        """A result has no bound if a value on the way to it is larger than this."""
        self.leaning = 0
        """With 1 or -1, an ordering that rounding leaves open is decided as if its left side were larger or smaller."""
        self.handed_on: Callable[[Array], Array] = lambda state: state

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"kernels may not use {name!r}: it has no rule for its rounding error")

    def make(self, value: Array, error: Array = None) -> Bounded:
        return Bounded(value, error, self)

    def exact(self, array: Array) -> Bounded:
        return self.make(np.asarray(array, dtype=np.float64))

    def constant(self, number: float) -> Bounded:
        """A scalar, with the error of storing it."""
        error = abs(float(self.constants(number)) - number)
        return self.make(np.float64(number), np.float64(error) if 0 < error < math.inf else None)

    def operand(self, x: Array) -> Bounded:
        if isinstance(x, Bounded):
            return x
        return self.constant(x) if isinstance(x, float) else self.exact(x)

    def rounded(self, value: Array, inherited: Array, underflows: bool = False) -> Bounded:
        """A result: the error that its operands caused, and one rounding."""
        error = np.abs(value)
        in_range = error.max(initial=0) <= self.limit
        error *= self.unit
        if underflows:
            error += self.smallest
        if inherited is not None:
            error += inherited
        if not in_range:
            overflowed = np.where(np.abs(value) > self.limit, np.inf, error)
            error = np.where(np.isfinite(value), overflowed, 0.0)
        return self.make(value, error)

    def stored(self, x: Array) -> Bounded:
        """An intermediate that a half-precision kernel may keep in that precision."""
        return self.operand(x)

    def storing_error(self, values: Array, dtype: Dtype) -> Array:
        error = dtype.half_ulp(values)
        return np.where(np.abs(values) > dtype.largest, np.inf, error) if self.limit < FLOAT64.largest else error

    def plus(self, a: Array, b: Array) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        return self.rounded(a.value + b.value, _total(a.error, b.error))

    def subtract(self, a: Array, b: Array) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        return self.rounded(a.value - b.value, _total(a.error, b.error))

    def multiply(self, a: Array, b: Array) -> Bounded:
        for mask, other in ((a, b), (b, a)):
            if isinstance(mask, np.ndarray | np.bool_) and mask.dtype.kind == "b":
                return self.operand(other).moved(mask.__mul__)
        a, b = self.operand(a), self.operand(b)
        if a.error is None or b.error is None:
            inherited = _total(_scaled(a.error, b.value), _scaled(b.error, a.value))
        else:
            # The product of the two errors goes in with the smaller operand, which saves two passes.
            large, small = (a, b) if a.value.size >= b.value.size else (b, a)
            inherited = (np.abs(small.value) + small.error) * large.error + np.abs(large.value) * small.error
        return self.rounded(a.value * b.value, inherited, underflows=True)

    def divide(self, a: Array, b: Array) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        quotient = a.value / b.value
        inherited = _scaled(_total(a.error, _scaled(b.error, quotient)), 1 / b.value)
        if b.error is not None and (lost := b.error > np.abs(b.value)).any():
            # The divisor may have come out as zero.
            inherited = np.where(lost, np.inf, inherited)
        return self.rounded(quotient, inherited, underflows=True)

    def power(self, base: Array, exponent: Array) -> Bounded:
        base, exponent = self.operand(base), self.operand(exponent)
        value = base.value**exponent.value
        inherited = None
        if base.error is not None:
            inherited = np.abs((np.abs(base.value) + base.error) ** exponent.value - np.abs(value))
        if exponent.error is not None:
            slope = np.where(base.value == 0, 0.0, value * np.log(np.abs(base.value)))
            inherited = _total(inherited, _scaled(exponent.error, slope))
        return self.rounded(value, inherited, underflows=True)

    def _smooth(
        self,
        x: Array,
        function: Callable[[Array], Array],
        slope: Callable[[Array, Array], Array],
        of_one: bool,
    ) -> Bounded:
        """With `of_one`, the textbook formula passes through a number near 1, and may keep that rounding."""
        x = self.operand(x)
        value = function(x.value)
        inherited = None if x.error is None else _scaled(x.error, slope(x.value, value))
        return self.rounded(value, _total(inherited, self.unit if of_one else None), underflows=True)

    def exp(self, x: Array) -> Bounded:
        return self._smooth(x, np.exp, lambda _, y: y, of_one=False)

    def expm1(self, x: Array) -> Bounded:
        return self._smooth(x, np.expm1, lambda _, y: y + 1, of_one=True)

    def log(self, x: Array) -> Bounded:
        exact = self._smooth(x, np.log, lambda x, _: 1 / x, of_one=False)
        if not self.dtype.wider:
            return exact
        return self.make(exact.value, exact.error + np.nan_to_num(np.abs(exact.value), posinf=0) * _LOG_POLYNOMIAL)

    def log1p(self, x: Array) -> Bounded:
        return self._smooth(x, np.log1p, lambda x, _: 1 / (1 + x), of_one=True)

    def tanh(self, x: Array) -> Bounded:
        return self._smooth(x, np.tanh, lambda _, y: 1 - y * y, of_one=True)

    def erf(self, x: Array) -> Bounded:
        exact = self._smooth(x, erf, lambda x, _: 2 / math.sqrt(math.pi) * np.exp(-x * x), of_one=True)
        return self.make(exact.value, exact.error + _ERF_POLYNOMIAL) if self.dtype.wider else exact

    def sin(self, x: Array) -> Bounded:
        return self._smooth(x, np.sin, lambda x, _: np.cos(x), of_one=False)

    def cos(self, x: Array) -> Bounded:
        return self._smooth(x, np.cos, lambda x, _: np.sin(x), of_one=False)

    def arctan(self, x: Array) -> Bounded:
        return self._smooth(x, np.arctan, lambda x, _: 1 / (1 + x * x), of_one=False)

    def sqrt(self, x: Array) -> Bounded:
        x = self.operand(x)
        if x.error is None:
            return self.rounded(np.sqrt(x.value), None)
        # Just below zero, rounding decides between a small root and NaN.
        undecided = (x.value < 0) & (x.value >= -4 * x.error)
        value = np.sqrt(np.where(undecided, 0.0, x.value))
        return self.rounded(value, np.where(undecided, np.inf, np.fmin(x.error / (2 * value), np.sqrt(x.error))))

    def weight(self, terms: Array) -> Array:
        """What `summed` needs to have added up, beside the terms themselves."""
        return np.abs(terms) if self.worst_case else np.square(terms)

    def summed(self, total: Array, weights: Array, length: Array, inherited: Array) -> Bounded:
        """A sum of `length` terms, added in any order. `weights` is the sum of their `weight`s."""
        return self._sum(total, weights if self.worst_case else np.sqrt(weights), length, inherited)

    def _sum(self, total: Array, size: Array, length: Array, inherited: Array) -> Bounded:
        """`size` is the terms' L1 norm in the worst case, and else their L2 norm.

        Each addition rounds a partial sum. At random, those are about as large as the terms' L2 norm plus
        half the total, and their roundings walk. At worst they all fall one way.
        """
        if self.worst_case:
            own = size * (self.unit * (1 + length / 4))
        else:
            own = np.abs(total)
            own *= 0.5
            own += size
            own *= self.unit * np.sqrt(length)
        own += self.smallest
        if inherited is not None:
            own += inherited
        # No partial sum is larger than the terms' L1 norm, which is at most this many times `size`.
        longest = max(length, 1) if isinstance(length, int) else np.max(length, initial=1)
        reach = np.float64(1 if self.worst_case else math.sqrt(longest))
        if not size.max(initial=0) * reach <= self.limit:
            own = np.where(np.isfinite(total), np.where(size * reach > self.limit, np.inf, own), 0.0)
        return self.make(total, own)

    def accumulated(self, x: Bounded, accumulate: Callable[[Array], Array], length: Array) -> Bounded:
        inherited = None if x.error is None else accumulate(x.error)
        return self.summed(accumulate(x.value), accumulate(self.weight(x.value)), length, inherited)

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        """A function whose every result is a sum of up to `length` products of an `a` and a `b`."""
        a, b = self.operand(a), self.operand(b)
        if self.tf32:
            a, b = (self.make(x.value, x.bound() + _TF32_UNIT * np.abs(x.value)) for x in (a, b))
        # Inherited errors add in quadrature: their plain sum would grow exponentially along a recurrence.
        inherited = None if a.error is None else norm_of_terms(function, a.error, b.value)
        if b.error is not None:
            second = norm_of_terms(function, a.value, b.error)
            inherited = second if inherited is None else np.sqrt(_squared(inherited) + _squared(second))
        size = norm_of_terms(function, a.value, b.value, 1 if self.worst_case else 2)
        return self._sum(function(a.value, b.value), size, length, inherited)

    def sum_of_products(self, result: Bounded, absolute: Bounded, factors: int) -> Bounded:
        own = np.nan_to_num(absolute.value, posinf=0) * (self.unit * math.sqrt(factors))
        return self.make(result.value, np.maximum(result.bound(), own))

    def sharing_a_rounding(self, result: Bounded, part: Callable[[], Bounded]) -> Bounded:
        return result

    def matmul(self, a: Any, b: Any) -> Bounded:
        return self.bilinear(np.matmul, a, b, a.shape[-1])

    def convolved(self, result: Bounded, subscripts: str, signal: Any, kernel: Any, groups: int, axes: int) -> Bounded:
        """A convolution's result, with what a transform may add to the error of its own products."""
        if not self.tiled:
            return result
        signal, kernel = self.operand(signal).value, self.operand(kernel).value
        size, roundings = transformed_terms(subscripts, signal, kernel, result.value, groups, axes)
        # A rounding is 0.4 units on average, and falls on a partial sum: the allowance is some six deviations.
        units = roundings / 4 if self.worst_case else math.sqrt(roundings)
        spread = self.unit * units + (_TF32_UNIT if self.tf32 else 0)
        return self.make(result.value, np.hypot(result.bound(), size * (spread / 2)))
