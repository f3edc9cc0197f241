"""How each PyTorch mode runs a forward pass, and shows what is inside it."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import torch

from harness.adapter import Job, Step, Trace, UnsupportedError
from harness.case.graph import all_nodes

from ..recorder import Recorder
from ..source import Source
from .tensors import to_numpy
from .trainer import EAGER, EXPORTED, TorchTrainer
from .updates import gradient_of


def _needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad)


class EagerTrainer(TorchTrainer):
    def __init__(self, job: Job, *wrap: Any) -> None:
        super().__init__(job, *wrap)
        self._models: dict[Hashable, tuple[Any, Source]] = {}
        self._recorder: Recorder | None = None

    def forward(self, step: Step, inputs: dict[str, Any]) -> tuple[dict[str, Any], Callable[[], Trace]]:
        job, key = self.job, (step.objective, step.trainable)
        if key not in self._models:
            taps: Any = "calls" if job.recorded else "none"
            self._models[key] = self.build(
                job.graph(step.objective), job.outputs(step.objective), EAGER, taps, step
            )
        model, source = self._models[key]
        arguments, trace = [inputs[name] for name in source.inputs], Trace()
        if job.recorded:
            self._recorder = Recorder(job, source, to_numpy, _needs_gradient)
            arguments, trace = [self._recorder.see, *arguments], self._recorder.trace
        outputs = self.wrap(model.train(step.training))(*arguments)
        return dict(zip(source.outputs, outputs, strict=True)), lambda: trace

    def unfinished(self) -> Trace | None:
        return self._recorder.trace if self._recorder else None


class _GraphTrainer(TorchTrainer):
    """A graph hides inner gradients, so they are read off zero probes."""

    def __init__(self, job: Job, *wrap: Any) -> None:
        super().__init__(job, *wrap)
        self._models: dict[Hashable, tuple[Any, Any, Source]] = {}

    @abstractmethod
    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        """The model as one graph, on the same parameters. It never falls back to eager mode."""

    def forward(self, step: Step, inputs: dict[str, Any]) -> tuple[dict[str, Any], Callable[[], Trace]]:
        job, key = self.job, (step.objective, step.trainable, step.training, step.batch_size)
        if key in self._models:
            model, converted, source = self._models[key]
        else:
            taps: Any = "probes" if job.recorded else "none"
            model, source = self.build(
                job.graph(step.objective), job.outputs(step.objective), EXPORTED, taps, step
            )
            converted = None
        specs = job.case.specs_at(step.batch_size)
        probes = {
            path: torch.zeros(specs[like].shape, device=job.device, requires_grad=True)
            for path, like in source.probes.items()
        }
        arguments = (*(inputs[name] for name in source.inputs), *probes.values())
        model.train(step.training)
        if converted is None:
            converted = self.convert(model, arguments)
            self._models[key] = model, converted, source
        outputs = dict(zip(source.outputs, self.wrap(converted)(*arguments), strict=True))
        return outputs, lambda: Trace(gradients={path: gradient_of(probe) for path, probe in probes.items()})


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
        super().__init__(job, *wrap)
        self._compiled_runs = 0
        # Dynamo stops compiling code that it has already compiled several times.
        torch.compiler.reset()

    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        return torch.compile(model, backend=self._counted_inductor, fullgraph=True, dynamic=False)

    def forward(self, step: Step, inputs: dict[str, Any]) -> tuple[dict[str, Any], Callable[[], Trace]]:
        before = self._compiled_runs
        result = super().forward(step, inputs)
        if self._compiled_runs == before:
            raise RuntimeError("torch.compile ran the model without Inductor")
        return result

    def _counted_inductor(self, graph: Any, examples: list[Any]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples)

        def run(*arguments: Any) -> Any:
            self._compiled_runs += 1
            return compiled(*arguments)

        return run
