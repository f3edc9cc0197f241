"""Attaches to Paddle."""

from __future__ import annotations

import functools
from typing import Any

import paddle
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction

from ..events import Begin, End
from ..session import Session
from .calls import Calls
from .custom import CustomLayers
from .hooks import Hooks
from .meeting import Loop
from .steps import Steps
from .tensors import has_values, unreadable


class Recorder(Session):
    def attach(self) -> None:
        self.calls = Calls(self)
        loop = Loop(self.calls) if self.orders.meet else None
        self._hooks = Hooks(self.orders.functions, loop.around if loop else self.calls.run)
        steps = Steps(self.calls, self._hooks)
        steps.attach()
        self.calls.gradients.attach()
        CustomLayers(self.calls).attach()
        steps.loop = loop
        if loop:
            loop.attach()
        self.undo.callback(self._hooks.remove)
        self._hooks.install()
        self.patch(paddle.nn.Layer, "__init__", self._noting_layers)
        for name in ("item", "__float__"):
            self.patch(paddle.Tensor, name, self._noting_numbers)
        self.patch(StaticFunction, "__call__", self._counting_converted_regions)
        self.patch(paddle.static.Executor, "run", self._counting_programs)

    def _noting_layers(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(layer: Any, *args: Any, **kwargs: Any) -> None:
            original(layer, *args, **kwargs)
            self.calls.sites.made[layer] = None

        return init

    def _noting_numbers(self, original: Any) -> Any:
        """Without a backward pass, a number that the program reads is the nearest thing to a loss."""

        @functools.wraps(original)
        def read(tensor: Any, *args: Any) -> Any:
            if self.calls.is_watching and has_values(tensor) and not unreadable(tensor) and tensor._numel() == 1:
                number, arguments = next(self.call_ids), {"self": self.calls.storages.tensor(tensor)}
                self.sink.send(Begin(number, "paddle.Tensor.item", arguments, [], self.calls.site()))
                self.sink.send(End(number, []))
            return original(tensor, *args)

        return read

    def _counting_converted_regions(self, original: Any) -> Any:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not self.calls.is_watching or not ProgramTranslator().enable_to_static:
                return original(*args, **kwargs)
            self.calls.unseen("to_static region", "its kernels are not called from Python")
            # The translator reads the code of the functions that it meets.
            with self.calls.aside(), self._hooks.lifted():
                return original(*args, **kwargs)

        return call

    def _counting_programs(self, original: Any) -> Any:
        @functools.wraps(original)
        def run(*args: Any, **kwargs: Any) -> Any:
            if self.is_recording:
                self.calls.unseen("static program", "its kernels are not called from Python")
            return original(*args, **kwargs)

        return run
