"""The array type. It forwards each operator to the `Arithmetic` that made it."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import Dtype


class Namespace(Protocol):
    """The array module of a bounded array. `Arithmetic` is the one there is, and explains these."""

    dtype: Dtype
    constants: Any
    unit: float
    smallest: float
    limit: float
    leaning: int

    def make(self, value: Array, error: Array = None) -> "Bounded": ...

    def exact(self, array: Array) -> "Bounded": ...

    def constant(self, number: float) -> "Bounded": ...

    def operand(self, x: Array) -> "Bounded": ...

    def stored(self, x: Array) -> "Bounded": ...

    def storing_error(self, values: Array, dtype: Dtype) -> Array: ...

    def rounded(self, value: Array, inherited: Array, underflows: bool = False) -> "Bounded": ...

    def __getattr__(self, name: str) -> Any:
        """NumPy's functions, by their names."""


def value_of(x: Array) -> Array:
    return x.value if isinstance(x, Bounded) else x


def _operator(function: str, reflected: bool = False) -> Callable[["Bounded", Array], "Bounded"]:
    def apply(self: "Bounded", other: Array) -> "Bounded":
        result: Bounded = getattr(self.xp, function)(*((other, self) if reflected else (self, other)))
        return result

    return apply


def _method(function: str) -> Callable[..., Any]:
    def apply(self: "Bounded", *arguments: Any, **options: Any) -> Any:
        return getattr(self.xp, function)(self, *arguments, **options)

    return apply


def _comparison(compare: np.ufunc) -> Callable[["Bounded", Array], Any]:
    def apply(self: "Bounded", other: Array) -> Any:
        if self.xp.leaning and self.error is not None and compare not in (np.equal, np.not_equal):
            return compare(self.value + self.xp.leaning * 4 * self.error, value_of(other))
        return compare(self.value, value_of(other))

    return apply


class Bounded:
    """A float64 `value`, and `error`: a bound for each element, or None where the value is exact.

    Comparisons give plain NumPy arrays. Assigning to an item changes this array, but not one it is a view of.
    """

    __slots__ = ("error", "value", "xp")
    # NumPy must hand mixed operations to this class, and never compute on it and drop the bound.
    __array_ufunc__ = None

    def __init__(self, value: Array, error: Array, xp: Namespace) -> None:
        self.value = value
        self.error = error
        self.xp = xp

    def __array_namespace__(self) -> Namespace:
        return self.xp

    def __array__(self, *unused: Any, **options: Any) -> Array:
        raise TypeError("a kernel must compute with namespace(x), not with NumPy")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape)

    @property
    def ndim(self) -> int:
        return int(self.value.ndim)

    @property
    def size(self) -> int:
        return int(self.value.size)

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    @property
    def T(self) -> "Bounded":  # noqa: N802
        return self.moved(np.transpose)

    def bound(self) -> Array:
        return np.zeros_like(self.value) if self.error is None else self.error

    def moved(self, move: Callable[[Array], Array]) -> "Bounded":
        """Apply a function that only rearranges elements."""
        return Bounded(move(self.value), None if self.error is None else move(self.error), self.xp)

    def reshape(self, *shape: Any) -> "Bounded":
        return self.moved(lambda array: array.reshape(*shape))

    def transpose(self, *axes: Any) -> "Bounded":
        return self.moved(lambda array: array.transpose(*axes))

    def copy(self) -> "Bounded":
        return self.moved(lambda array: array.copy())

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return self.copy() if np.dtype(dtype).kind == "f" else self.value.astype(dtype)

    def __getitem__(self, index: Any) -> "Bounded":
        return self.moved(lambda array: array[index])

    def __setitem__(self, index: Any, new: Array) -> None:
        new = self.xp.operand(new)
        self.value[index] = new.value
        if new.error is not None or self.error is not None:
            self.error = self.bound()
            self.error[index] = 0 if new.error is None else new.error

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)
    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __neg__, __abs__ = _method("negative"), _method("abs")
    sum, mean, prod, cumsum = _method("sum"), _method("mean"), _method("prod"), _method("cumsum")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    swapaxes, squeeze, ravel = _method("swapaxes"), _method("squeeze"), _method("ravel")
    clip, take = _method("clip"), _method("take")
