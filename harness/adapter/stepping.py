"""A training step as an imperative framework takes it: forward, `backward()`, update, clear."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from harness.case.training import Step
from harness.graph import Feed, Record, Trace
from harness.graph.nodes import Graph
from harness.ops.arrays import HostArray

from .job import Job
from .layers import Weights, set_training
from .protocol import Trainer
from .recorder import Recorder
from .source import Dialect, Source, Taps, write_model

__all__ = ["Forward", "Framework", "Hooked", "Probed", "SteppingTrainer", "Updates"]

Forward: TypeAlias = tuple[dict[str, Any], Callable[[], Trace]]
"""The job's outputs, and a function that gives the trace once the backward pass has run."""


@dataclass(frozen=True)
class Framework:
    """What a step does with a framework's tensors."""

    modules: Mapping[str, Any]
    """The names that generated source uses."""
    to_numpy: Callable[[Any], Any]
    """A copy on the host: a NumPy array, or `SparseRows` for a sparse tensor. None stays None."""
    to_tensor: Callable[[Any, str], Any]
    """A copy of an array or tensor on a device."""
    needs_gradient: Callable[[Any], bool]
    set_needs_gradient: Callable[[Any, bool], Any]
    clear_gradient: Callable[[Any], None]

    def gradient(self, tensor: Any) -> Any:
        return self.to_numpy(tensor.grad)

    def build(
        self,
        job: Job,
        layers: Mapping[str, Any],
        graph: Graph,
        outputs: Sequence[str],
        dialect: Dialect,
        taps: Taps = "none",
        step: Step | None = None,
    ) -> tuple[Any, Source]:
        """A model that runs a graph on layers that are already built."""
        needing = job.case.needing_gradient(step) if step else ()
        source = write_model(job.case, graph, outputs, dialect, taps, needing)
        return source.load(**self.modules)([layers[name] for name in source.layers]), source


class Updates(Protocol):
    def update(self, step: Step, record: Record) -> None:
        """Clip, step the optimizer and its schedule, and add the clipped gradients to `record`."""

    def state(self) -> dict[str, dict[str, HostArray]]:
        """As in `Record.optimizer_state`."""


def _alone(model: Any) -> Any:
    return model


class SteppingTrainer(Trainer):
    """A subclass fills `layers`, `held` and `updaters`."""

    framework: ClassVar[Framework]
    dialect: ClassVar[Dialect]
    layers: dict[str, Any]
    updaters: Sequence[Updates | None]

    def __init__(self, job: Job, wrap: Callable[[Any], Any] = _alone) -> None:
        """`wrap` is applied to each model before it runs; data-parallel ranks use it."""
        self.job, self.wrap = job, wrap
        self.held = Weights(job.case)

    @abstractmethod
    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward: ...

    def forward_context(self) -> contextlib.AbstractContextManager[Any]:
        """What the forward pass runs under, such as autocast or `no_grad`."""
        return contextlib.nullcontext()

    def scaled(self, step: Step, loss: Any) -> Any:
        """What the backward pass starts from, for an adapter that has loss scaling."""
        return loss

    def laid_out(self, tensor: Any) -> Any:
        """An input as the case's `layout` asks, for an adapter that has the layouts."""
        return tensor

    def model_for(self, step: Step, taps: Taps) -> tuple[Any, Source]:
        """A new model for a step, with these taps if the job is recorded."""
        job = self.job
        graph, outputs = job.graph(step.objective), job.outputs(step.objective)
        taps = taps if job.recorded else "none"
        return self.framework.build(job, self.layers, graph, outputs, self.dialect, taps, step)

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        (feed,), job, framework = feeds, self.job, self.framework
        parameters = self.held.present(job.stage.parameters)
        for path in parameters:
            for tensor in self.held.tensors[path]:
                framework.set_needs_gradient(tensor, path in step.trainable)
        trace = self._forward_and_backward(step, feed)
        record = Record([trace], {path: self.held.read(path, framework.gradient) for path in parameters})
        updater = self.updaters[step.objective]
        if updater and step.updates:
            job.announce(None, "update")
            updater.update(step, record)
            record.optimizer_state = updater.state()
        if step.updates or not updater:
            for tensor in self.held.tensors_of(parameters):
                framework.clear_gradient(tensor)
        return record

    def _forward_and_backward(self, step: Step, feed: Feed) -> Trace:
        job, framework = self.job, self.framework
        inputs = {name: self.laid_out(framework.to_tensor(value, job.device)) for name, value in feed.inputs.items()}
        for name, tensor in inputs.items():
            framework.set_needs_gradient(tensor, job.case.inputs[name].requires_grad)
        with self.forward_context():
            outputs, finish = self.forward(step, inputs)
        loss = outputs[job.outputs(step.objective)[0]]
        if framework.needs_gradient(loss):
            job.announce(None, "backward")
            self.scaled(step, loss).backward(
                None if feed.upstream is None else framework.to_tensor(feed.upstream, job.device)
            )
        trace = finish()
        for path, tensor in (inputs | outputs).items():
            if path not in trace.values:
                trace.values[path] = framework.to_numpy(tensor)
        trace.gradients |= {name: framework.gradient(tensor) for name, tensor in inputs.items()}
        return trace

    def weights(self) -> dict[str, HostArray]:
        return {path: self.held.read(path, self.framework.to_numpy) for path in self.held.tensors}


class Hooked(SteppingTrainer):
    """Runs the model as it is, and watches it through hooks."""

    def __init__(self, job: Job, *wrap: Any) -> None:
        super().__init__(job, *wrap)
        self._models: dict[Hashable, tuple[Any, Source]] = {}
        self._recorder: Recorder | None = None

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        key = (step.objective, step.trainable)
        if key not in self._models:
            self._models[key] = self.model_for(step, "calls")
        model, source = self._models[key]
        arguments, trace = [inputs[name] for name in source.inputs], Trace()
        if self.job.recorded:
            self._recorder = Recorder(self.job, source, self.framework.to_numpy, self.framework.needs_gradient)
            arguments, trace = [self._recorder.see, *arguments], self._recorder.trace
            trace.values |= {name: self.framework.to_numpy(tensor) for name, tensor in inputs.items()}
        set_training(model, step.training)
        outputs = self.wrap(model)(*arguments)
        return dict(zip(source.outputs, outputs, strict=True)), lambda: trace

    def unfinished(self) -> Trace | None:
        return self._recorder.trace if self._recorder else None


class Probed(SteppingTrainer, ABC):
    """Runs the model as a graph. A graph hides inner gradients, so they are read off zero probes."""

    def __init__(self, job: Job, *wrap: Any) -> None:
        super().__init__(job, *wrap)
        self._models: dict[Hashable, tuple[Any, Source]] = {}
        self._converted: dict[Hashable, Any] = {}
        self._running: tuple[Step, dict[str, Any]] | None = None

    @abstractmethod
    def convert(self, model: Any, arguments: tuple[Any, ...]) -> Any:
        """The model as a graph, on the same parameters. It never falls back to eager mode."""

    def forward(self, step: Step, inputs: dict[str, Any]) -> Forward:
        job, framework = self.job, self.framework
        key = (step.objective, step.trainable, step.training, step.batch_size)
        if key not in self._models:
            self._models[key] = self.model_for(step, "probes")
        model, source = self._models[key]
        specs, probes = job.case.specs_at(step.batch_size), {}
        for path, like in source.probes.items():
            probes[path] = framework.to_tensor(np.zeros(specs[like].shape, specs[like].dtype), job.device)
            framework.set_needs_gradient(probes[path], True)
        arguments = (*(inputs[name] for name in source.inputs), *probes.values())
        set_training(model, step.training)
        self._running = (step, inputs) if probes else None
        if key not in self._converted:
            self._converted[key] = self.convert(model, arguments)
        outputs = dict(zip(source.outputs, self.wrap(self._converted[key])(*arguments), strict=True))
        self._running = None

        def finish() -> Trace:
            return Trace(gradients={path: framework.gradient(probe) for path, probe in probes.items()})

        return outputs, finish

    def unfinished(self) -> Trace | None:
        """A probe cannot be added to a tensor of the wrong shape. Scalar probes let that tensor be seen."""
        if self._running is None:
            return None
        (step, inputs), job, framework = self._running, self.job, self.framework
        with contextlib.suppress(Exception), self.forward_context():
            model, source = self.model_for(step, "probes")
            set_training(model, step.training)
            zeros = [framework.to_tensor(np.zeros((), job.case.dtype), job.device) for _ in source.probes]
            arguments = (*(inputs[name] for name in source.inputs), *zeros)
            outputs = dict(zip(source.outputs, self.convert(model, arguments)(*arguments), strict=True))
            return Trace(values={path: framework.to_numpy(tensor) for path, tensor in (inputs | outputs).items()})
        return None
