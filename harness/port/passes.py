"""One forward and backward pass of a model, with the tensors at chosen layers seen and replaced."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from harness.adapter.models import Layer, Model, Settings, StandIn, Tensor
from harness.ops.arrays import HostArray
from harness.support.pytree import leaves, replaced

from .departures import Excuse, Excuser

INPUT, OUTPUT, LOSS = "<input>", "<output>", "<loss>"


class Point(NamedTuple):
    """A tensor that a layer takes or gives, or its gradient."""

    path: str
    occurrence: int = 0
    is_output: bool = True
    position: int = 0
    is_gradient: bool = False

    @property
    def gradient(self) -> "Point":
        return self._replace(is_gradient=True)


@dataclass(eq=False)
class Call:
    layer: Layer
    occurrence: int = 0
    parent: "Call | None" = None
    number: int = 0
    """Its place among the calls of the pass."""
    returns_input: bool = False

    def point(self, is_output: bool, position: int = 0) -> Point:
        return Point(self.layer.path, self.occurrence, is_output, position)


@dataclass(eq=False)
class Dropout:
    description: str
    call: Call
    effect: float | None = None
    """The norm of the loss's gradient with respect to the mask. None if the pass did not show it."""
    after: Call | None = None
    """The layer that ended last before it."""
    takes_output: bool = False


@dataclass(frozen=True)
class Batch:
    """Trees of NumPy arrays and plain values."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    targets: tuple[Any, ...]


@dataclass
class Side:
    """A model as one side of a comparison."""

    name: str
    model: Model
    loss: Callable[..., Any] | None
    loss_layer: Layer | None
    has_backward: bool = True
    has_input_gradient: bool = True
    in_place: Container[str] = ()
    """The layers without weights that give back the tensor they took."""
    excuser: Excuser | None = None
    """Takes the framework's recorded differences out of the functions that the model calls."""


@dataclass
class Trace:
    """What a pass did."""

    calls: list[Call] = field(default_factory=list)
    dropouts: list[Dropout] = field(default_factory=list)
    excuses: list[tuple[Call, Excuse]] = field(default_factory=list)
    draws: int = 0
    outputs: dict[str, HostArray] = field(default_factory=dict)
    loss: float | None = None
    gradients: dict[str, HostArray] = field(default_factory=dict)
    buffers: dict[str, HostArray] = field(default_factory=dict)
    error: Exception | None = None
    failed_in: Call | None = None
    finished_forward: bool = False


class Pass:
    """Sees nothing and changes nothing. Subclasses override `watches` and `see`."""

    is_observed = True
    """Otherwise no hook is set, so compiled code runs compiled."""
    is_redirected = True
    """Random functions are aligned, and casts to float32 are widened."""
    reaches_every_point = False
    """A point that the loss does not reach gets a gradient of zeros, and so is seen."""

    def __init__(self, side: Side, seeded: Container[int] | None = None) -> None:
        """Without a loss, the backward pass starts from the outputs at the `seeded` positions."""
        self.side, self.model, self.trace = side, side.model, Trace()
        self.watches_functions = side.excuser is not None
        self._seeded = seeded
        self._ended: tuple[Call | None, Any] = None, None
        self._stack: list[Call] = []
        self._counts: Counter[str] = Counter()
        self._grafts: list[Tensor] = []
        self._weighed_events: list[Dropout] = []
        self._first_inputs: dict[Call, Tensor] = {}

    def watches(self, call: Call, is_output: bool) -> bool:
        return False

    def see(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        """The value to go on with, or None to keep this one."""
        return None

    def corrects_source(self, point: Point) -> bool:
        """Whether an input's replacement also reaches the other users of that tensor."""
        return False

    def run(self, weights: Mapping[str, HostArray], batch: Batch, backward: bool = True) -> Trace:
        """An exception of the user's code ends the pass, and is kept in the trace."""
        for name, value in weights.items():
            self.model.write(name, value)
        self.model.set_gradients({})
        with self.model.running(self if self.is_redirected else None, self if self.is_observed else None) as model:
            try:
                objective = self._forward(model, batch)
                self.trace.finished_forward = True
                if backward and self.side.has_backward:
                    self._backward(objective)
            except Exception as error:
                self.trace.error, self.trace.failed_in = error, self._stack[-1] if self._stack else None
        self._grafts.clear()
        self._ended = None, None
        buffers = [name for name, weight in self.model.weights.items() if weight.is_buffer and weight.persistent]
        self.trace.buffers = {name: self.model.read(name) for name in buffers}
        return self.trace

    def _forward(self, model: Any, batch: Batch) -> list[Tensor]:
        args, kwargs = self._tensors((batch.args, dict(batch.kwargs)), self.side.has_input_gradient)
        output = model(*args, **kwargs)
        tensors = leaves(output, self.model.is_tensor)
        self.trace.outputs = {label: self.model.array(tensor) for label, tensor in tensors.items()}
        end = self._special(OUTPUT)
        grafts = [self._visit(end, end.point(True, index), tensor) for index, tensor in enumerate(tensors.values())]
        if self.side.loss is None:
            return [graft for index, graft in enumerate(grafts) if self._seeded is None or index in self._seeded]
        output = replaced(output, dict(zip(map(id, tensors.values()), grafts, strict=True)))
        call = self._special(LOSS)
        self._stack.append(call)
        loss = self.side.loss(output, *self._tensors(batch.targets, False))
        if not self.model.is_tensor(loss):
            raise TypeError(f"the loss must return a tensor, but returned {type(loss).__name__}")
        self._stack.pop()
        self.trace.loss = float(self.model.array(loss).sum())
        self.see(call, call.point(True), self.model.array(loss))
        return [loss]

    def _backward(self, objective: list[Tensor]) -> None:
        terms = [tensor.sum() for tensor in objective if self.model.needs_gradient(tensor)]
        if self.reaches_every_point:
            terms += [tensor.sum() * 0 for tensor in self._grafts]
        if terms:
            for event in self._weighed_events:
                event.effect = 0.0  # Stays so if its result is not used.
            sum(terms[1:], terms[0]).backward()
        for name, weight in self.model.weights.items():
            if not weight.is_buffer and (gradient := self.model.gradient(name)) is not None:
                self.trace.gradients[name] = gradient

    def _special(self, path: str) -> Call:
        return Call(Layer(path, "", ""), number=len(self.trace.calls))

    def _tensors(self, tree: Any, first_needs_gradient: bool) -> Any:
        tensors: dict[int, Tensor] = {}
        for index, array in enumerate(leaves(tree, lambda node: isinstance(node, np.ndarray)).values()):
            is_source = first_needs_gradient and index == 0 and array.dtype.kind == "f"
            tensor = self.model.tensor(array, is_source)
            tensors.setdefault(
                id(array), self._visit(self._special(INPUT), Point(INPUT), tensor) if is_source else tensor
            )
        return replaced(tree, tensors)

    def enter(self, layer: Layer, arguments: Any) -> Any:
        if self.trace.finished_forward:
            return arguments  # Checkpointing runs layers again in the backward pass.
        call = Call(layer, self._counts[layer.path], self._stack[-1] if self._stack else None, len(self.trace.calls))
        self._counts[layer.path] += 1
        self._stack.append(call)
        self.trace.calls.append(call)
        self.trace.dropouts += [Dropout(description, call) for description in layer.dropout]
        first, *others = self._distinct(arguments) or [None]
        self._first_inputs[call] = first
        if first is None or not self.watches(call, False):
            return arguments
        if layer.path in self.side.in_place:
            # Its caller may ignore the result, so it must get the very tensor that it was given.
            self.see(call, call.point(False), self.model.array(first))
            return arguments
        # Masks and lengths follow each framework's own conventions, so they are left alone.
        return self._visit_all(call, False, arguments, [first, *filter(self.model.needs_gradient, others)])

    def leave(self, layer: Layer, output: Any) -> Any:
        if self.trace.finished_forward:
            return output
        while (call := self._stack.pop()).layer is not layer:
            pass  # The model caught an exception of an inner layer.
        call.returns_input = self._first_inputs.pop(call) is output
        if layer.dropout and "dropout" in layer.op and _has_channels_first(layer):
            return self._weighed(self.trace.dropouts[-1], output)
        if self.watches(call, True):
            output = self._visit_all(call, True, output, self._distinct(output))
        if call is self.trace.calls[-1] and "dropout" not in layer.op:
            self._ended = call, output
        return output

    def function(
        self, op: str, settings: Settings, operands: Mapping[str, HostArray], output: HostArray
    ) -> StandIn | None:
        found = self.side.excuser and self.side.excuser(self.model, op, settings, operands, output)
        if not found:
            return None
        self.trace.excuses.append((self._current(), found[0]))
        return found[1]

    def _current(self) -> Call:
        return self._stack[-1] if self._stack else self._special("")

    def dropout(self, description: str, tensor: Tensor = None) -> Tensor:
        if self.trace.finished_forward:
            return tensor
        self.trace.dropouts.append(event := Dropout(description, self._current()))
        return tensor if tensor is None or not self.is_observed else self._weighed(event, tensor)

    def _weighed(self, event: Dropout, tensor: Tensor) -> Tensor:
        """A copy in the same graph, whose gradient gives the dropout's effect."""
        event.after, event.takes_output = self._ended[0], self._ended[1] is tensor
        if not self.model.needs_gradient(tensor):
            return tensor
        value, graft = self.model.array(tensor), tensor.clone()

        def weigh(gradient: Tensor) -> None:
            if gradient is not None:
                terms = value.astype(np.float64) * self.model.array(gradient)
                terms = terms.sum(tuple(range(2, terms.ndim))) if "channel" in event.description else terms
                event.effect = math.sqrt(np.square(terms).sum())

        graft.register_hook(weigh)
        self._weighed_events.append(event)
        return graft

    def draw(self, distribution: str, shape: tuple[int, ...]) -> HostArray:
        rng = np.random.default_rng(self.trace.draws)
        self.trace.draws += 1
        values = rng.standard_normal(shape) if distribution == "normal" else rng.random(shape)
        return np.asarray(values, np.float32)

    def _distinct(self, tree: Any) -> list[Tensor]:
        return list({id(tensor): tensor for tensor in leaves(tree, self.model.is_tensor).values()}.values())

    def _visit_all(self, call: Call, is_output: bool, tree: Any, tensors: list[Tensor]) -> Any:
        grafts = {
            id(tensor): self._visit(call, call.point(is_output, position), tensor)
            for position, tensor in enumerate(tensors)
        }
        return replaced(tree, grafts)

    def _visit(self, call: Call, point: Point, tensor: Tensor) -> Tensor:
        """A copy in the same graph, whose value and gradient `see` may replace."""
        value = self.see(call, point, self.model.array(tensor))
        if value is not None and value.shape != tuple(tensor.shape):
            return self.model.tensor(value)
        graft = tensor.clone()
        if value is not None:
            self.model.overwrite(graft, value)
            if self.corrects_source(point):
                self.model.overwrite(tensor, value)
        if self.model.needs_gradient(graft):
            self.expect_gradient(point.gradient)
            graft.register_hook(partial(self._see_gradient, call, point.gradient))
            self._grafts.append(graft)
        return graft

    def expect_gradient(self, point: Point) -> None:
        """The tensor at this point needs a gradient."""

    def _see_gradient(self, call: Call, point: Point, gradient: Tensor) -> Tensor:
        if gradient is None:
            return None
        value = self.see(call, point, self.model.array(gradient))
        return gradient if value is None else self.model.tensor(value)


def _has_channels_first(layer: Layer) -> bool:
    return "dim" not in layer.settings and not layer.settings.get("data_format", "").endswith("C")
