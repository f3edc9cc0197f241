"""How each of Paddle's imperative modes runs a forward pass."""

import gc
from typing import Any, ClassVar
from unittest import mock

import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.symbolic.compile_cache import CompileSIRCache
from paddle.jit.sot.utils import min_graph_size_guard, strict_mode_guard
from paddle.jit.sot.utils.exceptions import FallbackError, SotCapturedException

from harness.adapter import Job, Step, UnsupportedError

from ..stepping import Forward, Hooked, Probed
from .trainer import PaddleTrainer


class DygraphTrainer(Hooked, PaddleTrainer):
    pass


class ToStaticTrainer(Probed, PaddleTrainer):
    full_graph: ClassVar[bool] = True
    program_call: ClassVar[str] = "__call__"
    """The method through which this kind of conversion runs a program."""

    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        return paddle.jit.to_static(model, full_graph=self.full_graph)

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        call, callers = getattr(PartialProgramLayer, self.program_call), []

        @paddle.jit.sot.utils.no_eval_frame  # type: ignore[untyped-decorator]
        def counted(program: Any, *arguments: Any) -> Any:
            callers.append(program)
            return call(program, *arguments)

        with mock.patch.object(PartialProgramLayer, self.program_call, counted):
            result = super().forward(step, inputs)
        if not callers:
            raise UnsupportedError(f"to_static(full_graph={self.full_graph}) ran the model without a program")
        return result


class SotTrainer(ToStaticTrainer):
    full_graph = False
    program_call = "sot_call"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # SOT stops translating code that it has already translated twenty times.
        OpcodeExecutorCache().clear()
        CompileSIRCache().clear()

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        # SOT collects garbage after each translation, which is slow if that takes in the whole heap.
        gc.freeze()
        try:
            # Left to itself, SOT runs a small graph, or code that it cannot follow, eagerly and says nothing.
            with min_graph_size_guard(0), strict_mode_guard(True):
                return super().forward(step, inputs)
        except (FallbackError, SotCapturedException) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"SOT cannot translate the model, and would run it eagerly: {reason}") from error
        finally:
            gc.unfreeze()
