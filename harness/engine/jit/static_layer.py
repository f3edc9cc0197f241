"""A layer that runs as a compiled program, and trains inside dygraph mode like any other."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops.arrays import Array, namespace
from harness.support.pytree import Nest

from .. import tape
from ..layer import Layer
from ..mode import AUTOCAST, BUILDER, GRAD_ENABLED, switched
from ..static.backward import differentiate
from ..static.builder import placeholder
from ..static.executor import check_feed
from ..static.plan import PlanFunction, TwoPassPlan
from ..static.program import Program
from ..static.variable import declared, shape_of
from ..tensor import Tensor, Weight, computed
from .runtime import converted
from .tracing import InputSpec, Traced, trace

_MOST_PROGRAMS = 64


def to_static(layer: Layer, inputs: Sequence[InputSpec] | None = None) -> "StaticLayer":
    """The layer as a program that holds both sides of each `if` on a tensor. It shares the layer's weights.

    Without `inputs`, it is converted anew for each new shape of its inputs.
    """
    if not isinstance(layer, Layer):
        raise InputError(f"to_static converts a Layer, not a {type(layer).__name__}")
    return StaticLayer(layer, inputs)


class StaticLayer(Layer):
    def __init__(self, layer: Layer, inputs: Sequence[InputSpec] | None) -> None:
        self.layer, self.inputs = layer, inputs
        self.training = layer.training
        self.program: Program | None = None
        """The forward program of the latest call."""
        self._compiled: dict[Any, _Compiled] = {}

    def members(self) -> Iterator[tuple[str, Layer | Weight]]:
        # With no name of its own, so that the weights keep their paths.
        yield "", self.layer

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        builder = BUILDER.get()
        if builder is not None:
            outer, builder.converts = builder.converts, converted
            try:
                return self.layer(*inputs, **keywords)
            finally:
                builder.converts = outer
        arguments, given = Nest.of((inputs, keywords), Tensor | np.ndarray)
        members = [member for _, member in self.layer.walk()]
        xp = namespace(*(each.data for each in (*given, *members) if isinstance(each, Tensor)))
        tensors = [each if isinstance(each, Tensor) else Tensor(xp.asarray(each)) for each in given]
        specs = self._specs(tensors)
        modes = [(each, each.training if isinstance(each, Layer) else each.requires_grad) for each in members]
        key = (arguments, specs, tuple(modes), GRAD_ENABLED.get(), AUTOCAST.get())
        try:
            compiled = self._compiled.get(key)
        except TypeError as error:
            raise InputError(f"an argument of a converted layer must be a tensor or hashable: {error}") from None
        if compiled is None:
            if len(self._compiled) >= _MOST_PROGRAMS:
                self._compiled.clear()
            compiled = self._compiled[key] = _Compiled(trace(self.layer, arguments, specs))
        self.program = compiled.program
        return compiled.run(tensors, xp)

    def _specs(self, tensors: Sequence[Tensor]) -> tuple[InputSpec, ...]:
        if self.inputs is None:
            return tuple(InputSpec(each.shape, each.dtype, None, each.requires_grad) for each in tensors)
        if len(tensors) != len(self.inputs):
            raise InputError(f"the layer takes {len(self.inputs)} tensors, but was given {len(tensors)}")
        specs = []
        for position, (spec, tensor) in enumerate(zip(self.inputs, tensors, strict=True)):
            check_feed(tensor.data, spec.name or str(position), declared(spec.shape, spec.dtype))
            specs.append(dataclasses.replace(spec, shape=tuple(spec.shape), requires_grad=tensor.requires_grad))
        return tuple(specs)


class _Compiled:
    """A traced program with its backward pass. On the tape it is one op."""

    def __init__(self, traced: Traced) -> None:
        program = traced.builder.main
        self._outputs, self._nest = traced.outputs, traced.nest
        self._weights = program.named_weights()
        self.program = program.clone()
        with switched(BUILDER, traced.builder):
            grads = [
                placeholder(f"grad#{position}", shape_of(output.specs), output.dtype)
                for position, output in enumerate(traced.outputs)
            ]
            gradients = differentiate(traced.builder, list(zip(traced.outputs, grads, strict=True)))
        found = [gradients[program.variables[name]] for name in (*self.program.inputs, *self._weights)]
        self._sources = [position for position, gradient in enumerate(found) if gradient is not None]
        self._plan = TwoPassPlan(
            program,
            [variable.name for variable in traced.inputs],
            [variable.name for variable in traced.outputs],
            [variable.name for variable in grads],
            [gradient.name for gradient in found if gradient is not None],
            self.program,
        )
        self._functions: dict[tuple[Any, ...], dict[str, PlanFunction]] = {}

    def run(self, inputs: Sequence[Tensor], xp: Any) -> Any:
        arrays = [tensor.data for tensor in inputs]
        shapes = (xp, *((array.shape, str(array.device)) for array in arrays))
        functions = self._functions.get(shapes) or self._plan.bind(xp.asarray, checked=True)
        scope = {name: weight.data for name, weight in self._weights.items()}
        ((_, results),) = functions["forward"](scope, *arrays)
        if shapes not in self._functions:
            if len(self._functions) >= _MOST_PROGRAMS:
                self._functions.clear()
            self._functions[shapes] = self._plan.bind(xp.asarray, checked=False)
        for name, weight in self._weights.items():
            weight.data = scope[name]
        count = len(self._outputs)
        operands = [*inputs, *self._weights.values()]
        sources = {str(position): operands[position] for position in self._sources}
        # The outputs hang on a hidden tensor, whose gradient is a tuple of theirs: adding tuples joins them.
        hub = computed(None, _taped(sources, self._backward, (functions["backward"], scope, results[count:])))
        outputs = [
            computed(value, _taped({"hub": hub}, _hand_on, position) if variable.requires_grad else None)
            for position, (variable, value) in enumerate(zip(self._outputs, results, strict=False))
        ]
        return self._nest.fill(outputs)

    def _backward(self, left: Any, arrived: tuple[tuple[int, Array], ...]) -> dict[str, Array]:
        backward, scope, saved = left
        grads = dict(arrived)
        ((_, shares),) = backward(scope, *map(grads.get, range(len(self._outputs))), *saved)
        return dict(zip(map(str, self._sources), shares, strict=True))


def _taped(sources: dict[str, Tensor], backward: Callable[..., dict[str, Any]], saved: Any) -> tape.TapedOp:
    return next(tape.clock), sources, backward, saved, (), {}


def _hand_on(position: int, grad: Array) -> dict[str, Any]:
    return {"hub": ((position, grad),)}
