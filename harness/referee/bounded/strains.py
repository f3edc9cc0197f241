"""Arithmetic with wider bounds, each for one way in which a valid kernel can be further off than usual."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.ops.arrays import Array

from .array import Bounded
from .functions import Arithmetic, scatter

_SCALES = (1.0, 1.1, 1.27, 1.43, 1.61, 1.83)
"""Scaled terms round otherwise but repeat as before, so these sample the sum's rounding."""
_MANY = 0.9
_SHORT = 32
"""So few roundings stay within the usual allowance however they fall."""
_STRAYED = 1.25
"""Terms of one sign stay below this."""
_CHUNK = 1 << 17


class Cubing(Arithmetic):
    """The gradient of a quotient, a root or a power may pass through a cube. No bound is left where that overflows."""

    def _through_cube(self, result: Bounded, *bases: Array) -> Bounded:
        cubes = [np.abs(self.operand(base).value) ** 3 for base in bases]
        lost = [(cube > 0) & ((cube < self.smallest) | (cube * self.smallest > 1)) for cube in cubes]
        return self.make(result.value, np.where(sum(lost) > 0, np.inf, result.bound()))

    def divide(self, a: Array, b: Array) -> Bounded:
        return self._through_cube(super().divide(a, b), b)

    def power(self, base: Array, exponent: Array) -> Bounded:
        return self._through_cube(super().power(base, exponent), base)


class SecondOrder(Arithmetic):
    """Behind a kink an error can be as large as its value, so that the product of two errors counts."""

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        total = super().bilinear(function, a, b, length)
        if a.error is None or b.error is None:
            return total
        return self.make(total.value, total.bound() + function(a.bound(), b.bound()))


class AddedInOrder(SecondOrder):
    """Each sum is also made in float32, term by term, and the error that this shows joins its bound.

    The usual bound takes a sum's roundings for a random walk. Where terms repeat, are too small for the total, or
    come sorted by sign, they fall alike.
    """

    follows_sums = True

    def _widened(self, total: Bounded, add_up: Callable[[float], Array]) -> Bounded:
        shown = np.max([np.abs(add_up(scale) / np.float64(scale) - total.value) for scale in _SCALES], axis=0)
        shown = np.nan_to_num(shown, posinf=0)
        # Where many of the sums show it, the others were lucky in this order, and may not be in another.
        if (level := np.quantile(np.nan_to_num(shown / total.bound()), _MANY)) > 1:
            shown = np.maximum(shown, level * total.bound())
        is_aligned = shown >= total.bound()
        return self.make(total.value, np.where(is_aligned, total.bound() + shown, total.bound()))

    def sum(self, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        total = super().sum(x, axis, keepdims)
        if not isinstance(x, Bounded) or not x.ndim:
            return total
        terms = terms_first(x.value, axis, total.shape)
        return self._widened(total, lambda scale: np.cumsum(_stored(terms, scale), axis=0)[-1])

    def accumulated(self, x: Bounded, accumulate: Callable[[Array], Array], length: Array) -> Bounded:
        """In half precision, the terms' own errors are usually taken for a random walk too."""
        return Arithmetic.accumulated(self, x, accumulate, length)

    def cumsum(self, x: Array, axis: int) -> Array:
        total = super().cumsum(x, axis)
        if not isinstance(x, Bounded):
            return total
        return self._widened(total, lambda scale: np.cumsum(_stored(x.value, scale), axis=axis))

    def scattered(self, target: Bounded, index: Any, terms: Bounded) -> Bounded:
        def add_up(scale: float) -> Array:
            return scatter(_stored(target.value, scale), index, _stored(terms.value, scale))

        return self._widened(super().scattered(target, index, terms), add_up)

    def bilinear(self, function: Callable[[Array, Array], Array], a: Any, b: Any, length: int) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        total = super().bilinear(function, a, b, length)
        # Equal values are off by the same error, and those add up in full.
        if _repeats(a):
            total = self.make(total.value, total.bound() + function(a.bound(), np.abs(b.value)))
        if _repeats(b):
            total = self.make(total.value, total.bound() + function(np.abs(a.value), b.bound()))
        if length <= _SHORT:
            return total
        if function is not np.matmul:
            return self.make(total.value, np.maximum(total.bound(), function(a, b).bound()))
        if a.ndim > 1 and b.ndim > 1:
            # Among millions of sums, some stray far from both zero and their total, and are rounded out there.
            walk = self.unit * _norm_of_partial_sums(a.value, b.value)
            total = self.make(total.value, total.bound() + np.where(walk > _STRAYED * total.bound(), walk, 0))
        return self._widened(total, lambda scale: matmul_in_order(a.value * scale, b.value, "float32"))


def _norm_of_partial_sums(a: Array, b: Array) -> Array:
    length = a.shape[-1]
    stride, partial, squares = -(-length // _SHORT), 0.0, 0.0
    for start in range(0, length, stride):
        partial = partial + a[..., start : start + stride] @ b[..., start : start + stride, :]
        squares = squares + np.square(partial) * stride
    return np.sqrt(squares)


def terms_first(values: Array, axis: Any, shape: tuple[int, ...]) -> Array:
    """The terms of each sum along the first axis, and then the result's `shape`."""
    axes = range(values.ndim) if axis is None else np.sort(np.ravel(axis).astype(int) % values.ndim)
    return np.moveaxis(values, list(axes), range(len(axes))).reshape(-1, *shape)


def matmul_in_order(a: Array, b: Array, dtype: str) -> Array:
    """`a @ b`, with each sum kept in `dtype` and added up term by term."""
    rows, columns = np.atleast_2d(a).astype(np.float32), (b[:, None] if b.ndim == 1 else b).astype(np.float32)
    left, right = np.moveaxis(rows, -1, 0)[..., None], np.moveaxis(columns, -2, 0)[..., None, :]
    rank = max(left.ndim, right.ndim)
    left, right = (np.expand_dims(each, tuple(range(1, 1 + rank - each.ndim))) for each in (left, right))
    partial = np.zeros(np.broadcast_shapes(left.shape[1:], right.shape[1:]), dtype)
    chunk = max(_CHUNK // partial.size, 1)
    for start in range(0, len(left), chunk):
        terms = np.multiply(left[start : start + chunk], right[start : start + chunk], order="C").astype(
            dtype, copy=False
        )
        terms[0] += partial
        # NumPy adds along an outer axis in order, and along the only one in pairs.
        partial = terms.sum(axis=0) if partial.size > 1 else np.add.accumulate(terms)[-1]
    return np.squeeze(partial, (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def _stored(values: Array, scale: float) -> Array:
    return np.array(values * scale, np.float32)


def _repeats(x: Bounded) -> bool:
    inexact = x.value[x.bound() > x.xp.smallest]
    return bool(0 < 2 * np.unique(inexact.astype(np.float32)).size <= inexact.size)
