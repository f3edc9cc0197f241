"""PyTorch's tensors and other arguments, as events hold them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..events import Tensor

_DTYPES = {
    getattr(torch, name): name
    for name in "bfloat16 float16 float32 float64 bool uint8 int8 int16 int32 int64 complex64 complex128".split()
}


def tensors_in(values: Any) -> list[Any]:
    """An op's arguments and results are tensors, or lists of them."""
    found = []
    for value in values:
        parts = value if isinstance(value, (list, tuple)) else [value]
        found += [part for part in parts if isinstance(part, torch.Tensor)]
    return found


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """An argument or a result, with each of its tensors changed."""
    if isinstance(value, (list, tuple)):
        return [change(part) if isinstance(part, torch.Tensor) else part for part in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_on_meta(tensors: list[Any], arguments: dict[str, Any]) -> bool:
    """Whether an op reads or makes tensors that have no values."""
    return any(tensor.is_meta for tensor in tensors) or str(arguments.get("device")) == "meta"


def graph_nodes(roots: list[Any]) -> Iterator[Any]:
    """Each node of the autograd graph behind these tensors, once."""
    waiting, seen = [root.grad_fn for root in roots], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


def unreadable(tensor: Any) -> str | None:
    """What kind of tensor it is, if its values cannot be read as an array."""
    if tensor.is_nested or tensor.layout != torch.strided:
        return "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
    if tensor._is_zerotensor() or not torch._C._has_storage(tensor):
        return "virtual"
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        return "freed"
    return None if tensor.dtype in _DTYPES else dtype_of(tensor)


def to_array(tensor: Any) -> Any:
    """On the CPU it shares the tensor's memory. `numpy()` would forbid resizing that memory ever after."""
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if not tensor.numel():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    return np.asarray(_Memory(tensor))


class _Memory:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr() or id(self), True),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
            "typestr": np.dtype("uint16" if tensor.dtype == torch.bfloat16 else _DTYPES[tensor.dtype]).str,
        }


class Storages:
    """Numbers the blocks of memory that tensors live in, and knows which parameter a block belongs to."""

    def __init__(self) -> None:
        self._numbers = WeakIdKeyDictionary()
        self._next = itertools.count(1)
        self.names: dict[int, str] = {}

    def number(self, tensor: Any) -> int:
        storage = tensor.untyped_storage()
        number: int | None = self._numbers.get(storage)
        if number is None:
            number = self._numbers[storage] = next(self._next)
        return number

    def tensor(self, tensor: Any) -> Tensor:
        number = self.number(tensor)
        return Tensor(to_array(tensor), _DTYPES[tensor.dtype], number, self.names.get(number, ""))

    def plain(self, value: Any) -> Any:
        """An argument or a result. A dtype, a device and their like become their names."""
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if isinstance(value, (list, tuple)):
            return [self.plain(part) for part in value]
        return value if isinstance(value, (bool, int, float, str, type(None))) else str(value).removeprefix("torch.")
