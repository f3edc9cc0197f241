"""The arithmetic of a kernel that computes in float32 and stores in half precision."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import Dtype

from .array import Bounded
from .functions import Arithmetic, scatter
from .strains import matmul_in_order, terms_first

SHORT_SUM = 16
"""A kernel that rounds inside may keep a sum of this many terms in half precision. A longer one gets no more."""


class Half(Arithmetic):
    """The bound is float32's. The one rounding of the result is left to the measure, which can then be exact."""

    storage: Dtype
    rounds_inside = False
    """Any intermediate may be stored in half precision."""
    keeps_short_sums = False

    def stored(self, x: Array) -> Bounded:
        x = self.operand(x)
        return self.make(x.value, x.bound() + self.storing_error(x.value, self.storage))

    def rounded(self, value: Array, inherited: Array, underflows: bool = False) -> Bounded:
        result = super().rounded(value, inherited, underflows)
        return self._inside(result) if self.rounds_inside else result

    def plus(self, a: Array, b: Array) -> Bounded:
        total = super().plus(a, b)
        return self._inside(total) if self.keeps_short_sums and not self.rounds_inside else total

    def _inside(self, result: Bounded) -> Bounded:
        # Roundings in a row are independent. Their plain sum would allow several percent.
        return self.make(result.value, np.hypot(result.error, self.storing_error(result.value, self.storage)))

    def divide(self, a: Array, b: Array) -> Bounded:
        """A divisor that underflows in half precision leaves the quotient open, but does not excuse an infinity."""
        quotient = super().divide(a, b)
        if self.limit <= self.storage.largest:
            return quotient
        return self.make(quotient.value, np.minimum(quotient.error, self.dtype.largest))

    def _sum(self, total: Array, size: Array, length: Array, inherited: Array) -> Bounded:
        result = super()._sum(total, size, length, inherited)
        if self.worst_case or not (self.keeps_short_sums or self.rounds_inside):
            return result
        # A rounding is 0.58 of the largest on average. It falls on a partial sum, which may be far above the total.
        additions = np.clip(np.subtract(length, 1), 0, SHORT_SUM) * 0.6**2 * self.keeps_short_sums + self.rounds_inside
        partial = np.nan_to_num(np.fmax(size, np.abs(total)), posinf=0)
        return self.make(total, np.hypot(result.error, np.sqrt(additions) * self.storing_error(partial, self.storage)))

    def asarray(self, x: Array, dtype: Any = None) -> Array:
        table = super().asarray(x, dtype)
        return self.stored(table) if self.rounds_inside and table is not x and isinstance(table, Bounded) else table

    def accumulated(self, x: Bounded, accumulate: Callable[[Array], Array], length: Array) -> Bounded:
        """The terms' errors add as a random walk, and in full as far as they are one factor on all terms."""
        if x.error is None or self.worst_case:
            return super().accumulated(x, accumulate, length)
        walk = np.sqrt(accumulate(np.square(x.error)))
        inherited = np.fmin(walk + np.abs(accumulate(np.sign(x.value) * x.error)), accumulate(x.error))
        return self.summed(accumulate(x.value), accumulate(self.weight(x.value)), length, inherited)


class KeptInHalf(Half):
    """Each sum is also made term by term in half precision. A kernel that does so, in blocks or not, lies between."""

    def _between(self, total: Bounded, kept: Array, size: Array, length: Array) -> Bounded:
        kept = np.asarray(kept, np.float64).reshape(total.shape)
        gap = np.abs(kept - total.value)
        # Another order of the same terms rounds otherwise. A sum that has stalled has no further to go.
        walk = np.sqrt(length) * self.storage.half_ulp(size) / 2
        middle = np.where(np.isfinite(kept), (kept + total.value) / 2, total.value)
        # With four times the bound allowed, and half of that on average, each end is within reach.
        return self.make(middle, total.bound() + gap * 0.26 + np.where(gap > 4 * walk, 0, walk))

    def _half(self, values: Array) -> Array:
        return np.asarray(values).astype(self.storage.name)

    def sum(self, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        total = super().sum(x, axis, keepdims)
        if not isinstance(x, Bounded) or not x.ndim:
            return total
        terms = terms_first(x.value, axis, total.shape)
        size = np.fmax(np.sqrt(np.square(terms).sum(axis=0)), np.abs(total.value))
        return self._between(total, np.add.accumulate(self._half(terms), axis=0)[-1], size, len(terms))

    def cumsum(self, x: Array, axis: int) -> Array:
        total = super().cumsum(x, axis)
        if not isinstance(x, Bounded):
            return total
        size = np.fmax(np.sqrt(np.cumsum(np.square(x.value), axis)), np.abs(total.value))
        return self._between(total, np.add.accumulate(self._half(x.value), axis=axis), size, x.shape[axis])

    def scattered(self, target: Bounded, index: Any, terms: Bounded) -> Bounded:
        total = super().scattered(target, index, terms)
        size = np.fmax(np.sqrt(scatter(np.square(target.value), index, np.square(terms.value))), np.abs(total.value))
        kept = scatter(self._half(target.value), index, self._half(terms.value))
        return self._between(total, kept, size, scatter(np.zeros(target.shape), index, 1.0))

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        if function is not np.matmul:
            total: Bounded = function(a, b)
            return total
        total = super().bilinear(function, a, b, length)
        size = np.fmax(np.sqrt(np.square(a.value) @ np.square(b.value)), np.abs(total.value))
        return self._between(total, matmul_in_order(a.value, b.value, self.storage.name), size, length)


@functools.cache
def in_half(arithmetic: type[Arithmetic], keeps_sums: bool) -> type[Half]:
    """The same arithmetic, for a node that stores in half precision."""
    if keeps_sums or arithmetic is Arithmetic:
        return KeptInHalf if keeps_sums else Half
    return type(arithmetic.__name__, (arithmetic, Half), {})
