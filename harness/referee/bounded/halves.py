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
_MOST_LOST = 1 / 32
"""Of a small value. More would fit a gross fault too."""


class Half(Arithmetic):
    """The bound is float32's. The one rounding of the result is left to the measure, which can then be exact."""

    storage: Dtype
    rounds_inside = 0.0
    """Above 0, any intermediate may be stored in half precision. Its bound gains this share of that rounding."""
    longest_sum = 0
    """A sum gets the roundings of up to this many additions in half precision."""
    loses_small_values = False
    rounds_tables = False
    divisors_vanish = False
    """Nothing bounds a quotient whose divisor may have underflowed to zero."""

    def stored(self, x: Array) -> Bounded:
        x = self.operand(x)
        return self.make(x.value, x.bound() + self.storing_error(x.value, self.storage))

    def rounded(self, value: Array, inherited: Array, underflows: bool = False) -> Bounded:
        result = super().rounded(value, inherited, underflows)
        return self._inside(result) if self.rounds_inside else result

    def plus(self, a: Array, b: Array) -> Bounded:
        total = super().plus(a, b)
        return self._inside(total) if self.longest_sum and not self.rounds_inside else total

    def _inside(self, result: Bounded) -> Bounded:
        # Roundings in a row are independent. Their plain sum would allow several percent.
        own = self.storing_error(result.value, self.storage) * (self.rounds_inside or 1)
        if self.loses_small_values:
            own = np.fmax(own, np.fmin(np.abs(result.value) * _MOST_LOST, self.storage.smallest / 2))
        return self.make(result.value, np.hypot(result.error, own))

    def divide(self, a: Array, b: Array) -> Bounded:
        """A divisor that underflows in half precision leaves the quotient open, but does not excuse an infinity."""
        quotient, divisor = super().divide(a, b), self.operand(b)
        if self.divisors_vanish:
            may_be_zero = 4 * divisor.bound() > np.abs(divisor.value)
            return self.make(quotient.value, np.where(may_be_zero, np.inf, quotient.error))
        if self.limit <= self.storage.largest:
            return quotient
        return self.make(quotient.value, np.minimum(quotient.error, np.maximum(divisor.bound(), self.dtype.largest)))

    def _sum(self, total: Array, size: Array, length: Array, inherited: Array) -> Bounded:
        result = super()._sum(total, size, length, inherited)
        if self.worst_case or not (self.longest_sum or self.rounds_inside):
            return result
        # A rounding is 0.58 of the largest on average. It falls on a partial sum, which may be far above the total.
        additions = np.clip(np.subtract(length, 1), 0, self.longest_sum) * 0.6**2 + self.rounds_inside**2
        partial = np.nan_to_num(np.fmax(size, np.abs(total)), posinf=0)
        return self.make(total, np.hypot(result.error, np.sqrt(additions) * self.storing_error(partial, self.storage)))

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        """Stored factors that underflow are all lost one way, so their errors add in full."""
        total, a = super().bilinear(function, a, b, length), self.operand(a)
        if self.storage.smallest <= self.smallest or a.error is None or not np.any(lost := a.error >= np.abs(a.value)):
            return total
        missing = function(np.where(lost, np.abs(a.value), 0), np.abs(self.operand(b).value))
        return self.make(total.value, total.bound() + missing / 2)

    def _product(self, x: Bounded, multiply_out: Callable[[Array], Array], length: int) -> Bounded:
        result = super()._product(x, multiply_out, length)
        if not self.rounds_inside:
            return result
        # A partial product may pass through the subnormal numbers, and later factors enlarge what it lost there.
        growth = multiply_out(np.maximum(np.abs(x.value), 1))
        own = np.fmax(np.abs(result.value), growth * self.storage.smallest) * self.storage.unit * np.sqrt(length)
        own = np.where(growth > self.limit, np.inf, np.nan_to_num(own, posinf=0))
        return self.make(result.value, np.hypot(result.error, own * 0.6))

    def sharing_a_rounding(self, result: Bounded, part: Callable[[], Bounded]) -> Bounded:
        if not self.rounds_inside:
            return result
        return self.make(result.value, result.bound() + self.storing_error(part().value, self.storage))

    def asarray(self, x: Array, dtype: Any = None) -> Array:
        table = super().asarray(x, dtype)
        if table is x or not isinstance(table, Bounded):
            return table
        if self.rounds_tables:
            return self.exact(self.storage.rounded(table.value))
        return self.stored(table) if self.rounds_inside else table

    def accumulated(self, x: Bounded, accumulate: Callable[[Array], Array], length: Array) -> Bounded:
        """The terms' errors add as a random walk, and in full as far as they are one factor on all terms."""
        if x.error is None or self.worst_case:
            return super().accumulated(x, accumulate, length)
        walk = np.sqrt(accumulate(np.square(x.error)))
        inherited = np.fmin(walk + np.abs(accumulate(np.sign(x.value) * x.error)), accumulate(x.error))
        return self.summed(accumulate(x.value), accumulate(self.weight(x.value)), length, inherited)


class TermByTerm(Half):
    """Each sum is made in half precision, one term after another."""

    follows_sums = True

    def _kept(self, total: Bounded, kept: Array) -> Bounded:
        kept = np.asarray(kept, np.float64).reshape(total.shape)
        return self.make(np.where(np.isfinite(kept), kept, total.value), total.bound())

    def _half(self, values: Array) -> Array:
        return self.storage.rounded(values).astype(self.storage.name)

    def sum(self, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        total = super().sum(x, axis, keepdims)
        if not isinstance(x, Bounded) or not x.ndim:
            return total
        return self._kept(total, np.add.accumulate(self._half(terms_first(x.value, axis, total.shape)), axis=0)[-1])

    def cumsum(self, x: Array, axis: int) -> Array:
        total = super().cumsum(x, axis)
        return self._kept(total, np.add.accumulate(self._half(x.value), axis=axis)) if isinstance(x, Bounded) else total

    def scattered(self, target: Bounded, index: Any, terms: Bounded) -> Bounded:
        kept = scatter(self._half(target.value), index, self._half(terms.value))
        return self._kept(super().scattered(target, index, terms), kept)

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        if function is not np.matmul:
            total: Bounded = function(a, b)
            return total
        total = super().bilinear(function, a, b, length)
        return self._kept(total, matmul_in_order(a.value, b.value, self.storage.name))


@functools.cache
def in_half(arithmetic: type[Arithmetic], term_by_term: bool) -> type[Half]:
    """The same arithmetic, for a node that stores in half precision."""
    if term_by_term or arithmetic is Arithmetic:
        return TermByTerm if term_by_term else Half
    return type(arithmetic.__name__, (arithmetic, Half), {})
