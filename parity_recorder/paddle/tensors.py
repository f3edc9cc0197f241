"""Paddle's tensors and other arguments, as events hold them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import paddle

from .. import dtypes
from ..events import Tensor

FLOATS = ("bfloat16", "float16", "float32", "float64")
_DTYPES = {
    getattr(paddle, name): name for name in (*FLOATS, *"bool uint8 int8 int16 int32 int64 complex64 complex128".split())
}
_Value = TypeVar("_Value")


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """An argument or a result, with each thing in it changed."""
    if isinstance(value, (list, tuple)):
        parts = [mapped(part, change) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if type(value) is dict:
        return {name: mapped(part, change) for name, part in value.items()}
    if isinstance(value, slice):
        return slice(change(value.start), change(value.stop), change(value.step))
    return change(value)


def instances(kind: type, value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, found.append)
    return [each for each in found if isinstance(each, kind)]


def has_values(tensor: Any) -> bool:
    return isinstance(tensor, paddle.Tensor) and bool(tensor._is_initialized() or tensor._numel() == 0 < tensor.ndim)


def unreadable(tensor: Any) -> str | None:
    """What kind of tensor it is, if its values cannot be read as an array."""
    if tensor.is_dist() or tensor.is_sparse() or tensor.is_selected_rows():
        return "distributed" if tensor.is_dist() else "sparse"
    return None if not tensor._is_initialized() or tensor.dtype in _DTYPES else str(tensor.dtype).rpartition(".")[2]


def dtype_of(tensor: Any) -> str:
    return _DTYPES.get(tensor.dtype, "")


def dtype_named(value: Any) -> str | None:
    """For any of the ways to give a dtype."""
    if isinstance(value, (paddle.dtype, paddle.base.core.VarDesc.VarType)):
        return _DTYPES.get(paddle.pir.core.vartype_to_datatype.get(value, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    return {"uint16": "bfloat16"}.get(value, value) if isinstance(value, str) else None


def dtype_like(value: Any, name: str) -> Any:
    """`float32` or `float64`, given in the way that this dtype is."""
    if isinstance(value, paddle.base.core.VarDesc.VarType):
        return type(value).FP64 if name == "float64" else type(value).FP32
    return name if isinstance(value, str) else getattr(paddle, name)


def wide_dtype(value: Any) -> Any:
    """A float dtype becomes float64. Any other argument stays."""
    return dtype_like(value, "float64") if dtype_named(value) in FLOATS else value


def to_array(tensor: Any) -> Any:
    """A copy on the host. It holds bfloat16 as its bits, and a sparse gradient as a dense one."""
    if not tensor.is_selected_rows():
        return tensor.numpy()
    table = tensor.value().get_selected_rows()
    rows = np.array(table.get_tensor())
    dense = np.zeros((table.height(), *rows.shape[1:]), rows.dtype)
    np.add.at(dense, table.rows(), rows)
    return dense


def from_array(array: Any, place: Any = None) -> Any:
    return paddle.Tensor(value=np.asarray(array, order="C"), place=place or paddle.CPUPlace(), stop_gradient=True)


def is_float(array: Any) -> bool:
    return bool(array.dtype.kind == "f" or array.dtype == np.uint16)


def widened(array: Any) -> Any:
    """Floats in float64. Others stay as they are."""
    return dtypes.widened(array) if is_float(array) else array


def is_same(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and first.dtype == second.dtype and first.tobytes() == second.tobytes())


def event_of(array: Any, storage: int = 0, name: str = "") -> Tensor:
    return Tensor(array, "bfloat16" if array.dtype == np.uint16 else array.dtype.name, storage, name)


def plain(value: Any) -> Any:
    """An argument whose tensors are events already. A dtype, a place and their like become their names."""
    if isinstance(value, (list, tuple, range)):
        return [plain(part) for part in value]
    if isinstance(value, slice):
        ends = (value.start, value.stop, value.step)
        return {"slice": [each.values.item() if isinstance(each, Tensor) else plain(each) for each in ends]}
    if isinstance(value, (np.ndarray, np.generic)):
        return event_of(value.copy()) if isinstance(value, np.ndarray) else value.item()
    if isinstance(value, (Tensor, bool, int, float, str, type(None))):
        return value
    return None if isinstance(value, paddle.Tensor) else dtype_named(value) or str(value)


class ByIdentity(Generic[_Value]):
    """A weak dictionary for tensors, whose `==` compares elements."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], _Value]] = {}

    def get(self, key: Any) -> _Value | None:
        entry = self._entries.get(id(key))
        return entry[1] if entry else None

    def __setitem__(self, key: Any, value: _Value) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def clear(self) -> None:
        self._entries.clear()


@dataclass(eq=False)
class Storage:
    """A block of memory. It is remembered as long as a tensor is that was seen to live in it."""

    number: int


class Storages:
    def __init__(self) -> None:
        self._at: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._held = ByIdentity[Storage]()
        self._next = itertools.count(1)
        self.names: dict[int, str] = {}
        """In an optimizer's step: the parameter that a block belongs to."""

    def of(self, tensor: Any) -> Storage:
        address = tensor.data_ptr() - tensor._offset() if tensor._is_initialized() and tensor.is_dense() else 0
        storage = self._at.get(address) if address else None
        if storage is None:
            storage = self._at[address] = Storage(next(self._next))
        self._held[tensor] = storage
        return storage

    def number(self, tensor: Any) -> int:
        return self.of(tensor).number

    def place(self, tensor: Any) -> Hashable:
        """Tensors that are the same elements of one block, as `detach` gives them, have the same."""
        return self.number(tensor), tensor._offset(), tuple(tensor.shape), tuple(tensor.strides)

    def tensor(self, tensor: Any) -> Tensor:
        number = self.number(tensor)
        return event_of(to_array(tensor), number, self.names.get(number, ""))

    def apart(self, array: Any) -> Tensor:
        """Values that share their memory with nothing."""
        return event_of(array, next(self._next))
