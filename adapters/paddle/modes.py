"""How each of Paddle's imperative modes runs a forward pass."""

from typing import Any, ClassVar
from unittest import mock

import paddle
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from harness.adapter import Step, UnsupportedError
from harness.adapter.stepping import Forward, Hooked, Probed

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
        from paddle.jit.sot.utils import no_eval_frame

        for dtype in self.job.case.half_dtypes if self.job.recorded and self.job.case.needing_gradient(step) else ():
            # A gradient is read off a probe that is added. This raises if there is no kernel for that.
            paddle.add(*[paddle.zeros([1], dtype)] * 2)
        call, callers = getattr(PartialProgramLayer, self.program_call), []

        @no_eval_frame  # type: ignore[untyped-decorator]
        def counted(program: Any, *arguments: Any) -> Any:
            callers.append(program)
            return call(program, *arguments)

        with mock.patch.object(PartialProgramLayer, self.program_call, counted):
            result = super().forward(step, inputs)
        if not callers:
            raise UnsupportedError(f"to_static(full_graph={self.full_graph}) ran the model without a program")
        return result
