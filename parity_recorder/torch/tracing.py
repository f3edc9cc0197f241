"""Shows PyTorch's calls to a `Tracer`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import torch

from ..events import Site, Value
from ..tracing import Seen, Tracer
from .calls import Calls
from .schemas import Schema
from .shadows import Shadows, dtype_name, is_inexact
from .tensors import tensors_in, to_array


class TorchTracer:
    """Call its methods inside `calls.aside()`."""

    def __init__(
        self,
        calls: Calls,
        send: Callable[[Value], None],
        keep: Container[int] = (),
        room: int = 0,
        shadows: Shadows | None = None,
        has_rows: bool = False,
        only_kept: bool = False,
    ) -> None:
        self._calls, self.tracer = calls, Tracer(send, keep, room, has_rows, only_kept)
        self._shadows = shadows or calls.shadows
        self._names: dict[int, str] = {}
        self._reading: tuple[list[int], dict[str, Any]] | None = None

    def name(self, tensor: Any, name: str) -> None:
        self._names[self._calls.storages.number(tensor)] = name

    def id_of(self, tensor: Any, site: Site) -> int:
        return self.tracer.read(self._seen(tensor), site)

    def begin(self, schema: Schema, arguments: dict[str, Any], site: Site) -> None:
        """Before the op and its shadow run, this sees what an op in place is about to overwrite."""
        read = {name: value for name, value in arguments.items() if name not in schema.unread}
        tensors = tensors_in(read.values())
        inputs = [self.id_of(tensor, site) for tensor in tensors if is_inexact(tensor) and tensor.numel()]
        operands = {}
        if self.tracer.wants(sum(tensor.numel() for tensor in tensors)):
            operands = {name: np.array(self._array(each)) for name, each in read.items() if torch.is_tensor(each)}
        self._reading = inputs, operands

    def computed(self, schema: Schema, arguments: dict[str, Any], results: list[Any], site: Site) -> dict[int, Any]:
        """After both have run. Gives the float results by their ids."""
        if self._reading is None:
            self.begin(schema, arguments, site)
        assert self._reading
        (inputs, operands), self._reading = self._reading, None
        scalars = {
            name: self._calls.storages.plain(value) for name, value in arguments.items() if not tensors_in([value])
        }
        made = {id(each): each for each in tensors_in([*results, *(arguments[name] for name in schema.written)])}
        ids = {}
        for tensor in made.values():
            if is_inexact(tensor) and tensor.numel():
                drift = self._shadows.measure(tensor)
                ids[self.tracer.wrote(self._seen(tensor), schema.name, site, inputs, drift, scalars, operands)] = tensor
        return ids

    def _array(self, tensor: Any) -> Any:
        return to_array(self._shadows.of(tensor))

    def _seen(self, tensor: Any) -> Seen:
        number, shape = self._calls.storages.number(tensor), tuple(tensor.shape)
        part, shadow = (tensor.storage_offset(), shape, tensor.stride()), functools.partial(self._array, tensor)
        return Seen(number, part, shape, dtype_name(tensor), shadow, self._names.get(number, ""))
