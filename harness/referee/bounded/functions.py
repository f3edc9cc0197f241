"""The array module of bounded arrays: the part of NumPy that kernels may use."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.ops.arrays import Array

from .array import Bounded, value_of
from .rounding import Rounding

_REARRANGING = frozenset(
    "ascontiguousarray broadcast_to expand_dims flip moveaxis ravel repeat reshape roll squeeze swapaxes "
    "take take_along_axis tile transpose tril triu".split()
)
_WITHOUT_ERROR = frozenset(
    "all any arange argmax argmin argsort count_nonzero isfinite isinf isnan logical_and logical_not "
    "logical_or nonzero unique".split()
)
_CREATING = frozenset("empty eye full ones zeros".split())
_CREATING_LIKE = frozenset("empty_like full_like ones_like zeros_like".split())
_STEPWISE = frozenset("ceil floor sign".split())
_SHARED = frozenset("bool_ float64 inf int64 nan pi".split())


class _Add:
    """`add`, and `add.at`."""

    def __init__(self, xp: "Arithmetic") -> None:
        self.xp = xp

    def __call__(self, a: Array, b: Array) -> Bounded:
        return self.xp.plus(a, b)

    def at(self, target: Bounded, index: Any, terms: Array) -> None:
        result = self.xp.scattered(target, index, self.xp.operand(terms))
        target.value[...] = result.value
        target.error = result.error


def scatter(start: Array, index: Any, terms: Array) -> Array:
    total = start.copy()
    np.add.at(total, index, terms)
    return total


class Arithmetic(Rounding):
    __name__ = "bounded"

    @property
    def add(self) -> _Add:
        return _Add(self)

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED:
            return getattr(np, name)
        for names, rule in (
            (_REARRANGING, self._rearrange),
            (_WITHOUT_ERROR, self._on_values),
            (_CREATING | _CREATING_LIKE | _STEPWISE, self._create),
        ):
            if name in names:
                # Kept, so that it is looked for only once.
                return vars(self).setdefault(name, functools.partial(rule, getattr(np, name)))
        return super().__getattr__(name)

    def _rearrange(self, function: Callable[..., Array], x: Array, *arguments: Any, **options: Any) -> Array:
        if not isinstance(x, Bounded):
            return function(x, *arguments, **options)
        return x.moved(lambda array: function(array, *arguments, **options))

    def _on_values(self, function: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
        return function(*map(value_of, arguments), **options)

    def _create(self, function: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
        created = self._on_values(function, *arguments, **options)
        return self.exact(created) if created.dtype.kind == "f" else created

    def asarray(self, x: Array, dtype: Any = None) -> Array:
        """A table of constants that a kernel built on the host. Floats carry the error of storing them."""
        if isinstance(x, Bounded):
            return x
        table = np.asarray(x, dtype=dtype)
        if table.dtype.kind != "f":
            return table
        return self.make(table, np.abs(table.astype(self.constants) - table))

    def _join(self, function: Callable[..., Array], parts: Sequence[Array], axis: int) -> Array:
        if not any(isinstance(part, Bounded) for part in parts):
            return function(parts, axis=axis)
        joined = [self.operand(part) for part in parts]
        exact = all(part.error is None for part in joined)
        error = None if exact else function([part.bound() for part in joined], axis=axis)
        return self.make(function([part.value for part in joined], axis=axis), error)

    def concatenate(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return self._join(np.concatenate, parts, axis)

    def stack(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return self._join(np.stack, parts, axis)

    def pad(self, x: Array, widths: Any, constant_values: Any = 0) -> Bounded:
        x, fill = self.operand(x), self.operand(constant_values)
        exact = x.error is None and fill.error is None
        error = None if exact else np.pad(x.bound(), widths, constant_values=fill.bound())
        return self.make(np.pad(x.value, widths, constant_values=fill.value), error)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if not any(isinstance(x, Bounded | float) for x in (a, b)):
            return np.where(condition, a, b)
        a, b = self.operand(a), self.operand(b)
        value = np.where(condition, a.value, b.value)
        if a.error is None and b.error is None:
            return self.make(value)
        error = np.where(condition, 0.0 if a.error is None else a.error, 0.0 if b.error is None else b.error)
        return self.make(value, error if error.shape == value.shape else error + np.zeros_like(value))

    def _choose(self, choose: np.ufunc, outward: int, a: Array, b: Array) -> Array:
        if not any(isinstance(x, Bounded | float) for x in (a, b)):
            return choose(a, b)
        a, b = self.operand(a), self.operand(b)
        value = choose(a.value, b.value)
        if a.error is None and b.error is None:
            return self.make(value)
        # The loser's error counts only as far as it reaches past the winner.
        reach = [x.bound() - outward * (value - x.value) for x in (a, b)]
        return self.make(value, np.fmax(np.fmax(*reach), 0))

    def maximum(self, a: Array, b: Array) -> Array:
        return self._choose(np.maximum, 1, a, b)

    def minimum(self, a: Array, b: Array) -> Array:
        return self._choose(np.minimum, -1, a, b)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def result_type(self, x: Bounded) -> Any:
        """The dtype whose arithmetic is being bounded."""
        return np.dtype(self.dtype.name)

    def floor_divide(self, a: Array, b: Array) -> Bounded:
        """A quotient just below a whole number may be rounded up to it before the floor is taken."""
        a, b = self.operand(a), self.operand(b)
        exact = a.value // b.value
        return self.make(exact, np.abs(np.floor(np.asarray(a.value / b.value, self.dtype.name)) - exact))

    def remainder(self, a: Array, b: Array) -> Bounded:
        a, b = self.operand(a), self.operand(b)
        inherited = a.bound() + b.bound() * np.abs(a.value // b.value)
        return self.rounded(np.remainder(a.value, b.value), inherited)

    def negative(self, x: Array) -> Bounded:
        x = self.operand(x)
        return self.make(-x.value, x.error)

    def abs(self, x: Array) -> Bounded:
        x = self.operand(x)
        return self.make(np.abs(x.value), x.error)

    def square(self, x: Array) -> Bounded:
        return self.multiply(x, x)

    def sigmoid(self, x: Bounded) -> Bounded:
        """The kernel's e^x / (e^x + 1) is as accurate, but its bound would count the error of a large power twice."""
        small = self.exp(-abs(x))
        return self.divide(self.where(x < 0, small, 1), 1 + small)

    def sum(self, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        add_up = functools.partial(np.sum, axis=axis, keepdims=keepdims)
        return self.accumulated(x, add_up, _length(x, axis)) if isinstance(x, Bounded) else add_up(x)

    def mean(self, x: Array, axis: Any = None, keepdims: bool = False) -> Bounded:
        return self.divide(self.sum(x, axis, keepdims), _length(x, axis))

    def cumsum(self, x: Array, axis: int) -> Array:
        add_up = functools.partial(np.cumsum, axis=axis)
        return self.accumulated(x, add_up, x.shape[axis]) if isinstance(x, Bounded) else add_up(x)

    def scattered(self, target: Bounded, index: Any, terms: Bounded) -> Bounded:
        return self.summed(
            scatter(target.value, index, terms.value),
            scatter(self.weight(target.value), index, self.weight(terms.value)),
            scatter(np.zeros(target.shape), index, 1.0),
            scatter(target.bound(), index, terms.bound()),
        )

    def _product(self, x: Bounded, multiply_out: Callable[[Array], Array], length: int) -> Bounded:
        value = multiply_out(x.value)
        # A partial product may underflow or overflow although the whole does not.
        growth = multiply_out(np.maximum(np.abs(x.value), 1))
        error = np.abs(value) * (length * self.unit) + np.where(growth > self.limit, np.inf, growth * self.smallest)
        if x.error is not None:
            error = error + np.abs(multiply_out(np.abs(x.value) + x.error) - np.abs(value))
        return self.rounded(value, error, underflows=True)

    def prod(self, x: Bounded, axis: Any = None, keepdims: bool = False) -> Bounded:
        return self._product(x, functools.partial(np.prod, axis=axis, keepdims=keepdims), _length(x, axis))

    def cumprod(self, x: Bounded, axis: int) -> Bounded:
        return self._product(x, functools.partial(np.cumprod, axis=axis), x.shape[axis])

    def max(self, x: Bounded, axis: Any = None, keepdims: bool = False) -> Bounded:
        value = np.max(x.value, axis=axis, keepdims=keepdims)
        if x.error is None:
            return self.make(value)
        reach = np.fmax(x.error - (np.max(x.value, axis=axis, keepdims=True) - x.value), 0)
        return self.make(value, np.max(reach, axis=axis, keepdims=keepdims))

    def min(self, x: Bounded, axis: Any = None, keepdims: bool = False) -> Bounded:
        return self.negative(self.max(self.negative(x), axis, keepdims))


def _length(x: Array, axis: Any) -> int:
    """The number of terms in each result of a reduction."""
    shape: tuple[int, ...] = x.shape
    return math.prod(shape if axis is None else (shape[each] for each in np.ravel(axis).tolist()))
