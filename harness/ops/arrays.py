"""Kernels take their array module from their arguments: NumPy, CuPy, or the referee's bounded arrays."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of any of those modules. They share no static type."""
HostArray: TypeAlias = NDArray[Any]
"""A NumPy array, in the host's memory."""

_NUMPY = (np.ndarray, np.generic)


def namespace(*arrays: Array) -> Any:
    """The module that computes on these arrays."""
    for array in arrays:
        if isinstance(array, _NUMPY):
            continue
        if type(array).__module__.partition(".")[0] == "cupy":
            return sys.modules["cupy"]
        if hasattr(array, "__array_namespace__"):
            return array.__array_namespace__()
    return np


def erf(x: Array) -> Array:
    """The error function, which NumPy and CuPy keep in their SciPy halves."""
    xp = namespace(x)
    home = {"numpy": "scipy.special", "cupy": "cupyx.scipy.special"}.get(xp.__name__)
    return (importlib.import_module(home) if home else xp).erf(x)


def bilinear(function: Callable[[Array, Array], Array], a: Array, b: Array, length: int) -> Array:
    """`function(a, b)`, whose every result is a sum of up to `length` products of an `a` and a `b`.

    Told so, the referee bounds it whole, and keeps no errors for its large intermediate arrays.
    """
    rule = getattr(namespace(a, b), "bilinear", None)
    return function(a, b) if rule is None else rule(function, a, b, length)


def follows_sums(x: Array) -> bool:
    """Whether the referee adds each sum term by term. A long one must then be one product, and not its parts'."""
    return bool(getattr(namespace(x), "follows_sums", False))


def sum_of_products(result: Array, absolute: Callable[[], Array], factors: int) -> Array:
    """`result`, whose terms another valid formula multiplies out one by one, each from up to that many `factors`.

    Told so, the referee allows for each term's own rounding. `absolute` gives the sum of their sizes.
    """
    rule = getattr(namespace(result), "sum_of_products", None)
    return result if rule is None else rule(result, absolute(), factors)


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient over the axes along which an operand of this shape was broadcast."""
    if grad.shape == shape:
        return grad
    added = grad.ndim - len(shape)
    stretched = [added + axis for axis, size in enumerate(shape) if size != grad.shape[added + axis]]
    return grad.sum(axis=(*range(added), *stretched)).reshape(shape)


def as_stored(number: Array, x: Array) -> Array:
    """A constant as the dtype of `x` holds it, so that 0.1 equals a float32 0.1 in the referee too."""
    dtype = namespace(x).result_type(x)
    return float(dtype.type(float(number))) if dtype.kind == "f" else number


def largest(x: Array) -> float:
    """The largest finite number of the dtype of `x`."""
    return float(np.finfo(namespace(x).result_type(x)).max)


def may_be_stored(x: Array) -> Array:
    """`x`, an intermediate that a half-precision kernel may keep in that precision. The referee allows for that."""
    rule = getattr(namespace(x), "stored", None)
    return x if rule is None else rule(x)


def handed_on(x: Array) -> Array:
    """`x`, which one step of a recurrence hands to the next. The referee measures there how errors really grow."""
    rule = getattr(namespace(x), "handed_on", None)
    return x if rule is None else rule(x)


def sharing_a_rounding(result: Array, part: Callable[[], Array]) -> Array:
    """`result`, a sum whose terms all hold one intermediate that half precision may round.

    `part` gives that intermediate's part of the sum. The referee allows for its rounding.
    """
    rule = getattr(namespace(result), "sharing_a_rounding", None)
    return result if rule is None else rule(result, part)
