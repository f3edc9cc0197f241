"""Python's operators and the commonest methods, for dygraph tensors and static variables alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops import OPS, Op

from .checks import define
from .mode import no_grad

_EXACT_KEYS = frozenset([int, bool, str, type(None)])


def named_op(name: str, /, **arguments: Any) -> Op:
    """The op of this name. Equal calls share one instance, which spares them its validation."""
    if _EXACT_KEYS.issuperset(map(type, arguments.values())):
        return _shared_op(name, "", **arguments)
    # 0.0 equals -0.0, and (1,) equals (True,): the text tells them apart.
    hashable = {key: tuple(value) if isinstance(value, list) else value for key, value in arguments.items()}
    try:
        return _shared_op(name, repr(hashable), **hashable)
    except TypeError:
        return define("op", OPS, name, arguments)


@functools.lru_cache(maxsize=4096, typed=True)
def _shared_op(name: str, text: str, /, **arguments: Any) -> Op:
    return define("op", OPS, name, arguments)


def _binary(name: str, scalar: str = "other") -> Callable[["Operators", Any], Any]:
    def operator(self: "Operators", other: Any) -> Any:
        if isinstance(other, Operators):
            return self._apply(_shared_op(name, ""), (self, other))
        if isinstance(other, np.generic):
            other = other.item()
        if isinstance(other, int | float):
            return self._apply(named_op(name, **{scalar: other}), (self,))
        if not hasattr(other, "dtype"):
            return NotImplemented
        return self._apply(named_op(name), (self, other))

    return operator


def _reflected(name: str) -> Callable[["Operators", Any], Any]:
    def operator(self: "Operators", other: Any) -> Any:
        if isinstance(other, int | float | np.generic):
            other = np.asarray(other, self.dtype)
        return self._apply(named_op(name), (other, self))

    return operator


class Operators:
    __slots__ = ()
    # Makes `array + tensor` come here, and not loop over the array.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    @property
    def dtype(self) -> str:
        raise NotImplementedError

    def _apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        raise NotImplementedError

    def _unary(self, name: str, **arguments: Any) -> Any:
        return self._apply(named_op(name, **arguments), (self,))

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow", "exponent"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__: Any = _binary("eq")
    __ne__: Any = _binary("ne")

    def __neg__(self) -> Any:
        return self._unary("neg")

    def __abs__(self) -> Any:
        return self._unary("abs")

    def __getitem__(self, index: Any) -> Any:
        """Integers, and slices with a step of 1."""
        result, dim = self, 0
        for part in index if isinstance(index, tuple) else (index,):
            if isinstance(part, int | np.integer):
                result = result._unary("select", dim=dim, index=int(part))
                continue
            if not isinstance(part, slice) or part.step not in (None, 1):
                raise InputError(f"cannot index by {part!r}; use integers, and slices with a step of 1")
            if part.start or part.stop is not None:
                start, stop, _ = part.indices(result._size(dim))
                result = result._unary("narrow", dim=dim, start=start, length=max(stop - start, 0))
            dim += 1
        return result

    def __iter__(self) -> Any:
        return (self[position] for position in range(self._size(0)))

    def _size(self, dim: int) -> int:
        raise NotImplementedError

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._unary("sum", dim=dim, keepdim=keepdim)

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Any:
        return self._unary("mean", dim=dim, keepdim=keepdim)

    def reshape(self, *shape: Any) -> Any:
        return self._unary("reshape", shape=shape[0] if shape and isinstance(shape[0], list | tuple) else shape)

    def transpose(self, dim0: int, dim1: int) -> Any:
        return self._unary("transpose", dim0=dim0, dim1=dim1)

    def detach(self) -> Any:
        """The same values, through which no gradient flows."""
        with no_grad():
            return self._unary("identity")
