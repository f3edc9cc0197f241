"""Norms whose powers may overflow where the norm itself does not."""

from collections.abc import Callable
from typing import Any

from .arrays import Array, namespace
from .devices import may_be_any


def without_overflow(norm: Callable[[Array], Array], x: Array, axes: Any) -> Array:
    """`norm(x)`, which keeps the `axes` and grows as x does."""
    xp, result = namespace(x), norm(x)
    if not may_be_any(overflowed := xp.isinf(result)):
        return result
    top = abs(x).max(axis=axes, keepdims=True)
    top = xp.where(overflowed & xp.isfinite(top), top, 1.0)
    return xp.where(overflowed, norm(x / top) * top, result)


def p_norm(x: Array, p: Array, axes: Any) -> Array:
    return without_overflow(lambda x: (abs(x) ** p).sum(axis=axes, keepdims=True) ** (1 / float(p)), x, axes)
