"""Records a layer's `forward` as a program."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError
from harness.support.pytree import Nest

from ..layer import Layer
from ..mode import BUILDER, refusal, switched
from ..static.builder import Builder, placeholder
from ..static.program import Program
from ..static.variable import Variable
from ..tensor import Operand
from .runtime import converted


@dataclass(frozen=True)
class InputSpec:
    """An input of a converted layer. None in its shape is a size that may change from call to call."""

    shape: Sequence[int | None]
    dtype: str = "float32"
    name: str | None = None
    requires_grad: bool = False


@dataclass(frozen=True)
class Traced:
    builder: Builder
    inputs: list[Variable]
    outputs: list[Variable]
    nest: Nest
    """How `forward` arranges the outputs."""


def trace(layer: Layer, arguments: Nest, specs: Sequence[InputSpec]) -> Traced:
    """`arguments` is the pair of a call's positional and keyword arguments, with a spec for each tensor."""
    builder = Builder(Program(), Program())
    builder.converts = converted
    with switched(BUILDER, builder):
        inputs = [
            placeholder(spec.name or f"input#{position}", spec.shape, spec.dtype, spec.requires_grad)
            for position, spec in enumerate(specs)
        ]
        positional, keywords = arguments.fill(inputs)
        try:
            result = layer(*positional, **keywords)
        except NameError as error:
            raise _explained(error, builder) from None
        # The layer may have caught the refusal and gone on, down one side of a branch.
        if builder.refused:
            raise builder.refused
        nest, outputs = Nest.of(result, Operand)
        if not outputs:
            raise InputError(f"{type(layer).__name__}.forward gives no tensor, so there is nothing to convert")
        return Traced(builder, inputs, [builder.variable(output) for output in outputs], nest)


def _explained(error: NameError, builder: Builder) -> Exception:
    for name, values in builder.unmerged.items():
        if f"variable {name!r}" in str(error):
            problem = f"{name!r} is read after a branch on a tensor whose two sides leave it as {values}"
            return refusal(problem, traceback.extract_tb(error.__traceback__))
    return error
