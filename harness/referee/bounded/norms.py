"""The norm of the terms of each sum of products."""

import contextlib
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from harness.ops.arrays import Array

_LARGE = 1 << 15
_POWERS: dict[int, tuple[np.ufunc, Callable[[Array], Array]]] = {1: (np.abs, np.asarray), 2: (np.square, np.sqrt)}


def norm_of_terms(function: Callable[[Array, Array], Array], a: Array, b: Array, order: Literal[1, 2] = 2) -> Array:
    """`function(|a|, |b|)` or `sqrt(function(a², b²))`, for a bilinear function.

    Nothing cancels in these, so float32 gives ample digits for a bound, in under half the time.
    A large result is then float32 too, so whatever could leave that range must be computed in float64.
    """
    if max(a.size, b.size) >= _LARGE:
        with contextlib.suppress(FloatingPointError):
            return _in_float32(function, a, b, order)
    power, root = _POWERS[order]
    return root(function(power(a), power(b)))


def _in_float32(function: Callable[[Array, Array], Array], a: Array, b: Array, order: int) -> Array:
    """Raises `FloatingPointError` unless every factor, product and sum stays in range."""
    power, root = _POWERS[order]
    with np.errstate(all="raise"):
        factors = [x.astype(np.float32) for x in (a, b)]
        for factor in factors:
            power(factor, out=factor)
        # BLAS need not report an underflow. There is none once one factor is zero or well above 1.
        lifted = min(factors, key=np.size)
        exponent = (12 - math.frexp(_least_positive(lifted))[1]) // order
        lifted *= np.float32(2.0 ** (exponent * order))
    sums = function(*factors)
    if not np.isfinite(sums.max()):
        raise FloatingPointError
    if sums.size < _LARGE or order == 1:
        return np.multiply(root(sums), 2.0**-exponent, dtype=np.float64)
    np.sqrt(sums, out=sums)
    with np.errstate(all="raise"):
        sums *= np.float32(2.0**-exponent)
    return sums


def _least_positive(factors: Array) -> float:
    """Zero if there is none. Floats without a sign sort as their bits do, and taking 1 away sends zero to the top."""
    bits = (factors.view(np.uint32) - np.uint32(1)).min(keepdims=True) + np.uint32(1)
    return float(bits.view(np.float32).item())
