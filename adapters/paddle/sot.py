"""Paddle's bytecode translator, which the other modes need not wait to import."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.symbolic.compile_cache import CompileSIRCache
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.jit.sot.utils.exceptions import FallbackError, SotCapturedException

from harness.adapter import Job, Step, UnsupportedError
from harness.adapter.stepping import Forward

from .modes import ToStaticTrainer


class SotTrainer(ToStaticTrainer):
    full_graph = False
    program_call = "sot_call"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # SOT stops translating code that it has already translated twenty times.
        OpcodeExecutorCache().clear()
        CompileSIRCache().clear()

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        try:
            # Left to itself, SOT runs a small graph, or code that it cannot follow, eagerly and says nothing.
            with _small_heap(), min_graph_size_guard(0), strict_mode_guard(True):
                return super().forward(step, inputs)
        except (FallbackError, SotCapturedException) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"SOT cannot translate the model, and would run it eagerly: {reason}") from error


@contextlib.contextmanager
def _small_heap() -> Iterator[None]:
    """SOT collects garbage after each translation, which is slow on a whole heap. A worker's is frozen already."""
    with contextlib.ExitStack() as stack:
        if not gc.get_freeze_count():
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield
