"""The variables that the static programs of one stage share."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from harness.adapter import HostArray

from .tensors import as_paddle_holds, from_paddle, place_of


class Scope:
    def __init__(self, device: str) -> None:
        self._place = place_of(device)
        self._scope = paddle.static.Scope()
        self.executor = paddle.static.Executor(self._place)

    @contextlib.contextmanager
    def static_mode(self) -> Iterator[None]:
        was_dygraph = paddle.in_dynamic_mode()
        paddle.enable_static()
        try:
            with paddle.static.scope_guard(self._scope):
                yield
        finally:
            if was_dygraph:
                paddle.disable_static()

    def has(self, name: str) -> bool:
        return self._scope.find_var(name) is not None

    def get(self, name: str) -> HostArray:
        return from_paddle(np.array(self._scope.find_var(name).get_tensor()))

    def read(self, variable: Any) -> HostArray:
        return self.get(variable.name)

    def set(self, name: str, value: HostArray) -> None:
        self._scope.var(name).get_tensor().set(as_paddle_holds(value), self._place)

    def fill(self, name: str, number: float) -> None:
        self.set(name, np.full_like(self.get(name), number))
