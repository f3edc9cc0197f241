"""How each PyTorch mode runs a forward pass, and shows what is inside it."""

from collections.abc import Callable
from typing import Any

import torch

from harness.adapter import Job, Step, UnsupportedError, all_nodes
from harness.adapter.ops import Recurrent
from harness.adapter.stepping import Forward, Hooked, Probed

from .dialects import EXPORTED
from .trainer import TorchTrainer


class EagerTrainer(Hooked, TorchTrainer):
    pass


class _GraphTrainer(Probed, TorchTrainer):
    dialect = EXPORTED


class ExportTrainer(_GraphTrainer):
    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        converted = torch.export.export(model, arguments).module()
        if not isinstance(converted, torch.fx.GraphModule):
            raise RuntimeError("torch.export did not give a graph")
        return converted


class CompileTrainer(_GraphTrainer):
    def __init__(self, job: Job, *wrap: Any) -> None:
        if any(node.op.arguments.get("sparse") for node in all_nodes(job.case.model)):
            raise UnsupportedError("Inductor refuses sparse gradients")
        if any(isinstance(node.op, Recurrent) for node in all_nodes(job.case.model)):
            raise UnsupportedError("Dynamo does not compile RNN, GRU or LSTM layers")
        super().__init__(job, *wrap)
        self._compiled_runs = 0
        # Dynamo stops compiling code that it has already compiled several times.
        torch.compiler.reset()

    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        return torch.compile(model, backend=self._counted_inductor, fullgraph=True, dynamic=False)

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        before = self._compiled_runs
        result = super().forward(step, inputs)
        if self._compiled_runs == before:
            raise RuntimeError("torch.compile ran the model without Inductor")
        return result

    def _counted_inductor(self, graph: Any, examples: list[Any]) -> Callable[..., Any]:
        # With probes, Inductor's change to channels-last gives wrong code that the model alone does not get.
        recording = {"layout_optimization": False}
        if self.job.case.half_dtypes:
            # A fused kernel would give a node the unrounded result of the one before, which is not what was recorded.
            recording["emulate_precision_casts"] = True
        # The run without recording has every optimisation on.
        settings = recording if self.job.recorded else None
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples, config_patches=settings)

        def run(*arguments: Any) -> Any:
            self._compiled_runs += 1
            return compiled(*arguments)

        return run
