"""Attaches to PyTorch."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from ..attaching import when_imported
from ..session import Session
from .calls import Calls, Mode
from .custom import CustomFunctions
from .meeting import Loop
from .steps import Steps


class Recorder(Session):
    def attach(self) -> None:
        self.calls = Calls(self)
        registering = torch.nn.modules.module.register_module_module_registration_hook(self.calls.sites.registered)
        self.undo.callback(registering.remove)
        if self.orders.meet:
            Loop(self.calls).attach()
        Steps(self.calls).attach()
        if self.orders.calls:
            CustomFunctions(self.calls).attach()
        self.patch(threading.Thread, "start", self._in_every_thread)
        self.undo.callback(when_imported("torch._inductor.output_code", self._count_compiled_regions))
        self.undo.enter_context(Mode(self.calls))

    def _in_every_thread(self, original: Any) -> Any:
        """A dispatch mode holds for one thread."""

        @functools.wraps(original)
        def start(thread: Any) -> None:
            run = thread.run

            def recorded() -> None:
                torch._C._push_on_torch_dispatch_stack(Mode(self.calls))
                try:
                    run()
                finally:
                    torch._C._pop_torch_dispatch_stack(None)
                    del thread.run

            thread.run = recorded
            original(thread)

        return start

    def _count_compiled_regions(self, output_code: Any) -> None:
        def counting(original: Any) -> Any:
            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                self.calls.unseen("compiled region", "Inductor's own kernels do not pass the dispatcher")
                # They write into the memory of the ops that are seen, whose shadows would go stale.
                self.calls.end_first_forward()
                return original(*args, **kwargs)

            return call

        self.patch(output_code.CompiledFxGraph, "__call__", counting)
