"""What the engine's three modes share: layers, optimizers, loaders and files."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from harness import engine
from harness.adapter import (
    SAVED_LAYER,
    Epoch,
    Feed,
    Graph,
    HostArray,
    Job,
    Node,
    Optimizer,
    Record,
    Samples,
    Save,
    Step,
    Trace,
    Trainer,
    all_nodes,
)
from harness.adapter.layouts import laid_out
from harness.adapter.ops import OPS, Op, Spec
from harness.adapter.source import Dialect, Source, Taps, write_model
from harness.adapter.table import Row, Spelling, invocation, placeholders
from harness.engine import data

_STATE_FILE = "state.safetensors"
_Built = TypeVar("_Built")


def _layer(op: Op, *inputs: Spec) -> Spelling:
    """One layer class serves every op, so the trainer builds it from the node itself."""
    return Spelling(invocation("{layer}", *placeholders(len(inputs))), make="engine.OpLayer")


def _identity(op: Op, x: Spec) -> Spelling:
    """It also copies a branch's result, which is no node and so has no layer."""
    return Spelling("engine.functional.identity({0})")


ROWS = dict.fromkeys(OPS, Row(_layer)) | {"identity": Row(_identity)}
PLAIN_IF = Dialect("engine.Layer", ROWS)
WITH_COND = Dialect("engine.Layer", ROWS, "engine.cond({condition}, {then}, {otherwise})")


def on_host(value: Any) -> Any:
    """The engine never writes to an activation or a gradient, so one on the host needs no copy."""
    return None if value is None else engine.to_host(value)


class OwnTrainer(Trainer):
    scope: engine.Scope | None = None
    """Where the weights and the optimizers' state live, in static mode."""

    def __init__(self, job: Job, places: Sequence[engine.Place]) -> None:
        self.job, self.places = job, places
        stage = job.stage
        self.layers: dict[str, Any] = {}
        self.named: dict[str, Any] = {}
        """The weights, by path."""
        for index in range(len(stage.objectives)):
            for node in all_nodes(job.graph(index)):
                if node.layer not in self.layers and node.layer != SAVED_LAYER:
                    self.layers[node.layer] = self._layer(node)
        self.loads_model = bool(stage.load and stage.load.kind == "model")
        if stage.load and job.load_from and self.loads_model:
            self.layers[SAVED_LAYER] = engine.load_layer(job.load_from, **_program_file(stage.load.save))
            self.named |= self.layers[SAVED_LAYER].named_weights()
        for path, weight in self.named.items():
            weight.name = path
        self.parameters = {path: self.named[path] for path in stage.parameters if path in self.named}
        self.trains = [self._optimizer(each.optimizer) if each.optimizer else None for each in stage.objectives]

    @abstractmethod
    def save_model(self, folder: Path, graph: Graph, output: str, **names: Any) -> None:
        """Save the part of `graph` that computes `output`, under the file names given."""

    def build(
        self,
        graph: Graph,
        outputs: Sequence[str],
        dialect: Dialect,
        taps: Taps,
        needing: Collection[str] = (),
    ) -> tuple[Any, Source]:
        source = write_model(self.job.case, graph, outputs, dialect, taps, needing)
        return source.load(engine=engine)([self.layers[name] for name in source.layers]), source

    @contextlib.contextmanager
    def forward_context(self) -> Iterator[None]:
        """What a forward pass runs, or is recorded, under."""
        case = self.job.case
        gradients = engine.no_grad() if case.inference else contextlib.nullcontext()
        with gradients, engine.autocast(case.autocast, self.job.device):
            yield

    def for_any_batch(self, build: Callable[[dict[str, Any]], _Built], batch_size: int | None) -> _Built:
        """`build(shapes)` with the batch size unknown, unless the model holds only for the size at hand."""
        specs, inputs = self.job.case.specs_at(batch_size), self.job.case.inputs
        fixed = {name: specs[name].shape for name in inputs}
        with contextlib.suppress(engine.ShapeError, engine.ConversionError):
            return build({name: (None, *shape[1:]) if inputs[name].batched else shape for name, shape in fixed.items()})
        return build(fixed)

    def restore(self) -> None:
        """Read what the stage loads, other than a whole model."""
        load, folder = self.job.stage.load, self.job.load_from
        if load is None or folder is None or self.loads_model:
            return
        if load.kind == "checkpoint":
            engine.load_checkpoint(folder / _STATE_FILE, self.named, self._optimizers(), self.scope)
        elif load.save.kind == "model":
            engine.load_parameters(folder, self.named, self.scope, partial=True, **_program_file(load.save))
        else:
            engine.load_parameters(folder / _STATE_FILE, self.named, self.scope)

    def save(self, folder: Path) -> None:
        job, save = self.job, self.job.stage.save
        assert save
        if save.output:
            graph = job.graph(0) if self.loads_model else job.case.model
            with engine.autocast(job.case.autocast, job.device):
                self.save_model(folder, graph, save.output, parameters_file=save.parameters_file, **_program_file(save))
        elif save.kind == "checkpoint":
            engine.save_checkpoint(folder / _STATE_FILE, self.named, self._optimizers(), self.scope)
        else:
            engine.save_parameters(folder / _STATE_FILE, self.named, self.scope)

    def weights(self) -> dict[str, HostArray]:
        scope = self.scope
        return {path: weight.numpy() if scope is None else scope[path] for path, weight in self.named.items()}

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        settings = self.job.stage.loader
        assert settings
        size, drop_last = settings.batch_size, settings.drop_last
        if settings.kind == "map":
            sampler = data.BatchSampler(order, size, drop_last=drop_last)
            loader = data.DataLoader(samples, batch_sampler=sampler, workers=settings.workers, places=self.places)
            return Epoch(_in_turn(iter(loader)), len(loader.batch_sampler))
        stream = data.GeneratorLoader(
            lambda: (samples[index] for index in order), size, settings.capacity, drop_last, self.places
        )
        return Epoch(_in_turn(iter(stream)))

    def placed(self, feed: Feed, place: engine.Place) -> dict[str, Any]:
        """The inputs on a place, as the case's `layout` asks."""
        with place.active():
            return {name: laid_out(place.put(value), self.job.case.layout) for name, value in feed.inputs.items()}

    def set_rate(self, step: Step) -> None:
        settings, optimizer = self.job.stage.objectives[step.objective].optimizer, self.trains[step.objective]
        if settings and optimizer and step.lr is not None:
            for position, group in enumerate(settings.groups):
                optimizer.set_lr(settings.base_rate(group, step.lr), position, self.scope)

    def record_update(self, optimizer: engine.Optimizer, traces: list[Trace]) -> Record:
        record = Record(traces, dict.fromkeys(self.parameters), loss_scale=optimizer.loss_scale(self.scope))
        paths = [str(parameter.name) for parameter in optimizer.parameters]
        summed, clipped = optimizer.last_gradients(self.scope)
        record.gradients |= zip(paths, map(on_host, summed), strict=True)
        if self.job.recorded:
            record.clipped = dict(zip(paths, map(on_host, clipped or ()), strict=False))
            for path, state in zip(paths, optimizer.state(self.scope).values(), strict=True):
                record.optimizer_state[path] = {name: state[name] for name in state if name != "step"}
        return record

    def _layer(self, node: Node) -> engine.Layer:
        case = self.job.case
        layer = engine.OpLayer(node.op, *(case.specs[path] for path in node.inputs))
        for slot, path in node.weights.items():
            # Made anew, since under autocast its dtype is not that of the inputs.
            weight = type(getattr(layer, slot))(self.job.weights[path].astype(case.specs[path].dtype))
            setattr(layer, slot, self.named.setdefault(path, weight))
        return layer

    def _optimizers(self) -> list[engine.Optimizer]:
        return [optimizer for optimizer in self.trains if optimizer]

    def _optimizer(self, settings: Optimizer) -> engine.Optimizer:
        groups = [
            {"params": [self.named[path] for path in group.parameters if path in self.named]} | dict(group.rule)
            for group in settings.groups
        ]
        return engine.Optimizer(
            settings.rule,
            groups,
            schedule=settings.schedule,
            clip=settings.clip,
            accumulate=self.job.stage.accumulate,
            loss_scale=settings.loss_scale,
        )


def _program_file(save: Save) -> dict[str, Any]:
    return {"program_file": save.program_file} if save.program_file else {}


def _in_turn(steps: Generator[Any, None, None]) -> Generator[Sequence[Any], None, None]:
    with contextlib.closing(steps):
        for batches in steps:
            yield from (batch.data for batch in batches)
