"""Training on the tape: op by op, or with the model converted to a program."""

import functools
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness import engine
from harness.adapter import Branch, Feed, Graph, Job, Record, Step, Trace, needed_for
from harness.adapter.source import Source, Taps

from .trainer import PLAIN_IF, OwnTrainer, on_host

Tensors = dict[str, engine.Tensor]


class _Holder(engine.Layer):
    def __init__(self, held: Any) -> None:
        self.held = held


class _OnlyOutput(_Holder):
    def forward(self, *inputs: Any) -> Any:
        return self.held(*inputs)[0]


class _TapeTrainer(OwnTrainer):
    taps: Taps

    def __init__(self, job: Job, places: Sequence[engine.Place]) -> None:
        super().__init__(job, places)
        self._parallel = engine.DataParallel(_Holder(self.layers), places)
        self._models: dict[Hashable, tuple[Any, Source]] = {}
        with places[0].active():
            self.restore()

    @abstractmethod
    def forward(
        self, model: Any, source: Source, inputs: Tensors, step: Step, place: engine.Place
    ) -> tuple[Tensors, Tensors]:
        """The tensors that show values, and those whose `grad` will show gradients."""

    def convert(self, model: engine.Layer) -> engine.Layer:
        return model

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        job, key = self.job, (step.objective, step.trainable)
        if key not in self._models:
            graph, outputs = job.graph(step.objective), job.outputs(step.objective)
            taps: Taps = self.taps if job.recorded else "none"
            model, source = self.build(graph, outputs, PLAIN_IF, taps, job.case.needing_gradient(step))
            self._models[key] = self.convert(model), source
        model, source = self._models[key]
        model.train(step.training)
        for path, parameter in self.parameters.items():
            parameter.requires_grad, parameter.grad = path in step.trainable, None
        work = functools.partial(self._pass, model, source, step)
        traces = self._parallel.run(work, list(zip(self.places, feeds, strict=True)))
        optimizer = self.trains[step.objective]
        if optimizer is None:
            return Record(traces, {path: on_host(parameter.grad) for path, parameter in self.parameters.items()})
        with self.places[0].active():
            self.set_rate(step)
            optimizer.step()
        return self.record_update(optimizer, traces)

    def _pass(self, model: Any, source: Source, step: Step, share: tuple[engine.Place, Feed]) -> Trace:
        (place, feed), declared = share, self.job.case.inputs
        inputs = {
            name: engine.Tensor(value, declared[name].requires_grad) for name, value in self.placed(feed, place).items()
        }
        with self.forward_context():
            values, watched = self.forward(model, source, inputs, step, place)
        loss = values[self.job.outputs(step.objective)[0]]
        if loss.requires_grad and (optimizer := self.trains[step.objective]):
            optimizer.backward(loss, feed.upstream)
        elif loss.requires_grad:
            loss.backward(feed.upstream)
        return Trace(
            {path: on_host(tensor.data) for path, tensor in (inputs | values).items()},
            {path: on_host(tensor.grad) for path, tensor in (inputs | watched).items()},
        )

    def save_model(self, folder: Path, graph: Graph, output: str, **names: Any) -> None:
        model, source = self.build(needed_for(graph, [output]), [output], PLAIN_IF, "none")

        def save(shapes: Mapping[str, Any]) -> None:
            specs = [engine.InputSpec(shapes[name], self.job.case.specs[name].dtype, name) for name in source.inputs]
            engine.save_layer(folder, _OnlyOutput(model), specs, **names)

        self.for_any_batch(save, None)


class EagerTrainer(_TapeTrainer):
    taps = "calls"

    def forward(
        self, model: Any, source: Source, inputs: Tensors, step: Step, place: engine.Place
    ) -> tuple[Tensors, Tensors]:
        seen: Tensors = {}

        def see(position: int, tensor: engine.Tensor) -> engine.Tensor:
            seen[source.taps[position]] = tensor
            return tensor.retain_grad()

        outputs = model(*([see] if self.job.recorded else []), *(inputs[name] for name in source.inputs))
        nodes = {path: tensor for path, tensor in seen.items() if path in self.job.case.specs}
        return nodes | dict(zip(source.outputs, outputs, strict=True)), seen


class ConvertedTrainer(_TapeTrainer):
    """A program hides inner gradients from the tape, so they are read off zero probes."""

    taps = "probes"

    def __init__(self, job: Job, places: Sequence[engine.Place]) -> None:
        super().__init__(job, places)
        self._specs = {size: job.case.specs_at(size) for size in (None, *job.stage.batch_sizes)}
        graphs = map(job.graph, range(len(job.stage.objectives)))
        self._branches = [sum(isinstance(item, Branch) for item in graph) for graph in graphs]

    def convert(self, model: engine.Layer) -> engine.Layer:
        return engine.to_static(model)

    def forward(
        self, model: Any, source: Source, inputs: Tensors, step: Step, place: engine.Place
    ) -> tuple[Tensors, Tensors]:
        specs = self._specs[step.batch_size]
        probes = {
            path: engine.Tensor(np.zeros(specs[like].shape, specs[like].dtype), True, place=place)
            for path, like in source.probes.items()
        }
        model.program = None
        outputs = model(*(inputs[name] for name in source.inputs), *probes.values())
        if model.program is None or model.program.op_names().count("case") < self._branches[step.objective]:
            raise RuntimeError("to_static did not run a program that holds every branch")
        return dict(zip(source.outputs, outputs, strict=True)), probes
