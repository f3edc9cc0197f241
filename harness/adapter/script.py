"""Writes a stage as a script, from the same spellings that a run uses. No name from the case goes into it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from harness.case.training import Step
from harness.errors import UnsupportedError
from harness.graph import Feed, Optimizer
from harness.graph.nodes import SAVED_LAYER, Graph, all_nodes, weights_of
from harness.ops.arrays import HostArray

from .scene import Scene, for_numpy, numbers
from .source import Dialect, Source, Taps, spell_layers, write_model
from .spelling import WeightLayout

__all__ = ["Lines", "Script", "SteppingScript", "array", "repeated"]

Lines = Iterator[str]
_LONGEST_REPEAT = 8


class Script(ABC):
    """What every mode needs: layers, their weights, and the model's class."""

    dialect: ClassVar[Dialect]

    def __init__(self, scene: Scene) -> None:
        self.scene, self.job, self.reading = scene, scene.job, scene.reading
        self.case, self.stage = scene.job.case, scene.job.stage
        if len(self.stage.objectives) > 1 and not self.stage.losses_outside:
            if any(weight.is_buffer for weight in self.case.weights.values()):
                raise UnsupportedError("it takes turns between losses, in a model with buffers")
            self.graph = self.case.model
        else:
            self.graph = self.job.graph(0)
        self.spellings = spell_layers(self.case, self.case.model, self.dialect.rows)
        built = [name for name, spelling in self.spellings.items() if spelling.make]
        self.layers = {name: f"layer{position}" for position, name in enumerate(built)} | {SAVED_LAYER: "loaded"}
        self.inputs = {name: f"x{position}" for position, name in enumerate(self.case.inputs)}
        self.tensors: dict[str, list[str]] = {}
        """An expression for each part of a weight."""
        self.transposed: dict[str, bool] = {}
        self._ties: dict[str, list[str]] = {}
        self._find_weights()
        self.source = self._model()

    @abstractmethod
    def lines(self) -> Lines: ...

    def text(self) -> str:
        return "\n".join(self.lines())

    def _find_weights(self) -> None:
        for node in {node.layer: node for node in all_nodes(self.case.model)}.values():
            for slot, path in node.weights.items():
                stored = self.spellings[node.layer].stored.get(slot, WeightLayout((slot,)))
                parts = [f"{self.layers[node.layer]}.{attribute}" for attribute in stored.attributes]
                shared = self.tensors.setdefault(path, parts)
                self.transposed.setdefault(path, stored.transposed)
                ties = [f"{part} = {other}" for part, other in zip(parts, shared, strict=True) if part != other]
                self._ties.setdefault(node.layer, []).extend(ties)

    def _model(self) -> Source:
        outputs, reading = [objective.loss for objective in self.stage.objectives], self.reading
        taps: Taps = "none"
        if reading and reading.path not in (*self.case.inputs, *self.case.weights):
            if reading.path not in (item.name for item in self.graph):
                raise UnsupportedError("the tensor lies inside a branch or a saved model")
            outputs.append(reading.path)
            taps = "probes" if reading.kind == "gradient" else "none"
        return write_model(self.case, self.graph, outputs, self.dialect, taps, [reading.path] if reading else ())

    def output(self, path: str) -> str:
        return f"outputs[{self.source.outputs.index(path)}]"

    def probe(self, path: str) -> str:
        return f"probe{list(self.source.probes).index(path)}"

    def arguments(self) -> str:
        return ", ".join([*map(self.inputs.__getitem__, self.source.inputs), *map(self.probe, self.source.probes)])

    def model(self, source: Source) -> str:
        return f"Model([{', '.join(self.layers[name] for name in source.layers)}])"

    def building(self, graph: Graph) -> Lines:
        for name in dict.fromkeys(node.layer for node in all_nodes(graph)):
            if name != SAVED_LAYER and (make := self.spellings[name].make):
                yield f"{self.layers[name]} = {make}"
                yield from self._ties.get(name, ())

    def starting_values(self, graph: Graph) -> Iterator[tuple[str, HostArray]]:
        """Each tensor's expression and value, in the framework's layout."""
        for path in weights_of(graph):
            value, tensors = self.job.weights[path], self.tensors[path]
            for tensor, part in zip(tensors, np.split(np.atleast_1d(value), len(tensors)), strict=True):
                yield tensor, part.T if self.transposed[path] else part

    def listed(self, paths: Iterable[str]) -> str:
        return f"[{', '.join(tensor for path in paths for tensor in self.tensors[path])}]"

    def whole(self, path: str, parts: Sequence[str]) -> str:
        """An expression for a tensor in the case's layout, from NumPy arrays of its parts."""
        if path not in self.case.weights:
            return parts[0]
        parts = [f"{part}.T" if self.transposed[path] else part for part in parts]
        joined = parts[0] if len(parts) == 1 else f"np.concatenate([{', '.join(parts)}])"
        return f"{joined}.reshape({list(self.case.specs[path].shape)})"

    @property
    def updating(self) -> bool:
        """Whether the script needs optimizers."""
        steps = self.scene.steps if not self.reading or self.reading.follows_update else self.scene.steps[:-1]
        if any(each.optimizer and each.optimizer.loss_scale for each in self.stage.objectives):
            return True
        return any(step.updates for step, _ in steps) or bool(self.stage.load and self.stage.load.kind == "checkpoint")

    def optimizers(self) -> Iterator[tuple[str, Optimizer]]:
        """The ending of each one's variables, and the optimizer."""
        for position, objective in enumerate(self.stage.objectives if self.updating else ()):
            if objective.optimizer:
                yield self.ending(position), objective.optimizer

    def ending(self, objective: int) -> str:
        return str(objective) if len(self.stage.objectives) > 1 else ""


def array(value: HostArray) -> str:
    """Source for a NumPy array. One of bfloat16 is written as float32."""
    value = for_numpy(value)
    if value.size > _LONGEST_REPEAT and np.all(value == value.flat[0]):
        return f'np.full({list(value.shape)}, {numbers(value.flat[0])}, "{value.dtype}")'
    return f'np.array({numbers(value)}, "{value.dtype}")'


def repeated(blocks: Iterable[Sequence[str]]) -> Lines:
    """Equal blocks in a row become a loop."""
    for block, run in itertools.groupby(filter(None, blocks)):
        if (count := len(list(run))) == 1:
            yield from block
        else:
            yield f"for _ in range({count}):"
            yield from (f"    {line}" for line in block)


class SteppingScript(Script):
    """For a mode with `backward()` and `step()`. Class variables are source, with `{}` for a tensor."""

    to_tensor: ClassVar[str]
    to_numpy: str
    needs_gradient: ClassVar[dict[bool, str]]
    is_sparse: ClassVar[str]
    clear_gradients: ClassVar[str]
    """With `{}` for the optimizer."""

    def __init__(self, scene: Scene, conversion: str = "") -> None:
        """`conversion` is an expression of `model`, with `{}` for the model's arguments."""
        super().__init__(scene)
        self._conversion = conversion
        self._set: dict[str, object] = {}

    @abstractmethod
    def opening(self) -> Lines:
        """Settings, and a function `assign(tensor, values)` if there are weights."""

    @abstractmethod
    def making(self, ending: str, optimizer: Optimizer) -> Lines:
        """Defines `optimizer` and `schedule`, with this ending."""

    @abstractmethod
    def before_update(self, ending: str, optimizer: Optimizer, lr: float | None) -> Lines:
        """Sets the rate of an event, and clips."""

    @abstractmethod
    def dense(self, gradient: str) -> str:
        """A NumPy array from a sparse gradient."""

    @abstractmethod
    def state(self, ending: str, optimizer: Optimizer, tensor: str, name: str) -> str:
        """The tensor that an optimizer keeps for a parameter."""

    @abstractmethod
    def saving(self) -> Lines: ...

    @abstractmethod
    def loading_weights(self) -> Lines:
        """A model is loaded as `loaded`, and `tensors` then lead into it."""

    @abstractmethod
    def loading_optimizers(self) -> Lines: ...

    def tensor(self, value: HostArray) -> str:
        return self.to_tensor.format(array(value))

    def assigning(self, tensor: str, value: HostArray) -> Lines:
        yield f"assign({tensor}, {numbers(value)})"

    def laying_out(self, variable: str, value: HostArray) -> Lines:
        """Gives an input the case's `layout`."""
        yield from ()

    def forward_context(self) -> str:
        """What follows `with` around the forward pass, such as autocast, or nothing."""
        return ""

    def scaled(self, ending: str, optimizer: Optimizer | None, loss: str) -> str:
        """What the backward pass starts from."""
        return loss

    def stepping(self, ending: str, optimizer: Optimizer) -> Lines:
        yield f"optimizer{ending}.step()"

    def lines(self) -> Lines:
        yield from self.opening()
        yield from ("", "", self.source.text, "")
        yield from self.building(self.graph)
        for tensor, value in self.starting_values(self.graph):
            yield from self.assigning(tensor, value)
        if self.stage.load:
            yield from self.loading_weights()
        for ending, optimizer in self.optimizers():
            yield from self.making(ending, optimizer)
        if self.stage.load and self.stage.load.kind == "checkpoint":
            yield from self.loading_optimizers()
        yield from repeated(self._blocks())
        if self.scene.saves:
            yield from self.saving()

    def _blocks(self) -> Iterator[list[str]]:
        for step, feed in self.scene.steps:
            is_read = self.reading is not None and step is self.scene.steps[-1][0]
            yield list(self._setting_up(step, feed, is_read))
            yield list(self._reading_step(step, feed) if is_read else self._step(step, feed))

    def _is_new(self, key: str, value: object, usual: object = None) -> bool:
        before, self._set[key] = self._set.get(key, usual), value
        return before != value

    def _setting_up(self, step: Step, feed: Feed, is_read: bool) -> Lines:
        """Only what differs from the step before."""
        for path in self.stage.parameters:
            if self._is_new(path, needed := path in step.trainable, True):
                yield from map(self.needs_gradient[needed].format, self.tensors[path])
        specs = self.case.specs_at(step.batch_size)
        given = [
            (self.inputs[name], feed.inputs[name], self.case.inputs[name].requires_grad) for name in self.source.inputs
        ]
        for path, like in self.source.probes.items():
            given.append((self.probe(path), np.zeros(specs[like].shape, specs[like].dtype), True))
        for variable, value, needed in given:
            source = self.tensor(value)
            # A gradient that is read must not hold those of earlier steps.
            if self._is_new(f"..{variable}", source) or (is_read and needed):
                yield f"{variable} = {source}"
                if variable in self.inputs.values():
                    yield from self.laying_out(variable, value)
                yield from [self.needs_gradient[True].format(variable)] * needed
        if self._is_new("..model", (step.trainable, step.training, step.batch_size)):
            yield f"model = {self.model(self.source)}"
            for name in ("model", "loaded")[: 1 + (SAVED_LAYER in self.source.layers)]:
                yield f"{name}.{'train' if step.training else 'eval'}()"
            if self._conversion:
                yield from self._in_context(f"model = {self._conversion.format(self.arguments())}")

    def _in_context(self, statement: str) -> list[str]:
        context = self.forward_context()
        return [f"with {context}:", f"    {statement}"] if context else [statement]

    def _forward(self) -> list[str]:
        return self._in_context(f"outputs = model({self.arguments()})")

    def _backward(self, step: Step, feed: Feed) -> Lines:
        objective = self.stage.objectives[step.objective]
        if objective.loss in self.case.needing_gradient(step):
            start = self.scaled(self.ending(step.objective), objective.optimizer, self.output(objective.loss))
            yield f"{start}.backward({'' if feed.upstream is None else self.tensor(feed.upstream)})"

    def _step(self, step: Step, feed: Feed) -> Lines:
        yield from self._forward()
        ending, optimizer = self.ending(step.objective), self.stage.objectives[step.objective].optimizer
        # Without an optimizer, an earlier step's gradients would only be in the way.
        if optimizer or (step is self.scene.steps[-1][0] and not self.scene.saves):
            yield from self._backward(step, feed)
        if optimizer and step.updates:
            yield from self.before_update(ending, optimizer, step.lr)
            yield from self.stepping(ending, optimizer)
            yield from [f"schedule{ending}.step()"] * bool(optimizer.schedule)
            yield self.clear_gradients.format(f"optimizer{ending}")

    def _weight(self, path: str) -> str:
        return self.whole(path, [self.to_numpy.format(tensor) for tensor in self.tensors[path]])

    def _reading_step(self, step: Step, feed: Feed) -> Lines:
        assert self.reading
        kind, path = self.reading.kind, self.reading.path
        if kind == "start":
            yield f"got = {self._weight(path)}"
        elif kind == "value":
            yield from (*self._forward(), f"got = {self.to_numpy.format(self.output(path))}")
        elif kind == "has_dtype":
            yield from self._forward()
            yield f'got = np.array(str({self.output(path)}.dtype).endswith(".{self.case.specs[path].dtype}"))'
        elif kind == "weight":
            yield from (*self._forward(), f"got = {self._weight(path)}")
        elif kind == "change":
            yield f"before = {self._weight(path)}.astype(np.float64)"
            yield from (*self._step(step, feed), f"got = {self._weight(path)} - before")
        elif kind == "state":
            ending, optimizer = self.ending(step.objective), self.stage.objectives[step.objective].optimizer
            assert optimizer
            kept = [self.state(ending, optimizer, tensor, self.reading.state) for tensor in self.tensors[path]]
            yield from (*self._step(step, feed), f"got = {self.whole(path, list(map(self.to_numpy.format, kept)))}")
        else:
            yield from (*self._forward(), *self._backward(step, feed), self._gradient(path, kind == "is_sparse"))

    def _gradient(self, path: str, layout_only: bool) -> str:
        tensors = self.tensors.get(path) or [self.inputs.get(path) or self.probe(path)]
        gradients = [f"{tensor}.grad" for tensor in tensors]
        parts = list(map(self.to_numpy.format, gradients))
        if layout_only:
            return f"got = np.array({self.is_sparse.format(gradients[0])})"
        if path in self.sparse_tables():
            parts = [f"({self.dense(gradients[0])} if {self.is_sparse.format(gradients[0])} else {parts[0]})"]
        return f"got = None if {gradients[0]} is None else {self.whole(path, parts)}"

    def sparse_tables(self) -> set[str]:
        return {node.weights["weight"] for node in all_nodes(self.case.model) if node.op.arguments.get("sparse")}
