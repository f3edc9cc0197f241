"""The stored form of a forward program, and a layer that records it again."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from harness.errors import InputError
from harness.ops import OPS, Op
from harness.support.pytree import Nest

from ..checks import define
from ..control import case
from ..layer import Layer
from ..masks import DropoutMask
from ..mode import GRAD_ENABLED, switched
from ..place import to_host
from ..static.builder import current_builder
from ..static.program import Block, Compute, Constant, Instruction, Program, Switch
from ..static.prune import prune
from ..static.variable import shape_of
from ..tensor import Weight, apply

_OWN_OPS: dict[str, type[Op]] = {DropoutMask.name: DropoutMask}
_Dtype = Literal["bfloat16", "float16", "float32", "float64", "int64", "bool"]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class StoredInput(StrictModel):
    name: str
    shape: list[int | None]
    dtype: _Dtype


class StoredConstant(StrictModel):
    kind: Literal["constant"] = "constant"
    output: str
    dtype: _Dtype
    shape: list[int]
    values: list[Any]


class StoredOp(StrictModel):
    kind: Literal["op"] = "op"
    output: str
    op: str
    arguments: dict[str, Any]
    inputs: list[str]
    weights: dict[str, str]
    training: bool
    stops_gradient: bool


class StoredCase(StrictModel):
    kind: Literal["case"] = "case"
    outputs: list[str]
    conditions: list[str]
    blocks: list["StoredBlock"]


class StoredBlock(StrictModel):
    ops: list[Annotated[StoredConstant | StoredOp | StoredCase, Field(discriminator="kind")]]
    results: list[str]


class StoredNest(StrictModel):
    kind: Literal["tensor", "tuple", "list", "dict", "constant"]
    keys: list[str | int] = []
    parts: list["StoredNest"] = []
    constant: bool | int | float | str | None = None

    @classmethod
    def of(cls, nest: Nest) -> "StoredNest":
        if nest.kind is None:
            return cls(kind="tensor")
        if nest.parts is None:
            return cls(kind="constant", constant=nest.constant)
        kind: Any = next(kind.__name__ for kind in (tuple, list, dict) if issubclass(nest.kind, kind))
        return cls(kind=kind, keys=list(nest.keys), parts=[cls.of(part) for part in nest.parts])

    def nest(self) -> Nest:
        if self.kind in ("tensor", "constant"):
            return Nest(None) if self.kind == "tensor" else Nest(type(self.constant), constant=self.constant)
        kind = {"tuple": tuple, "list": list, "dict": dict}[self.kind]
        return Nest(kind, tuple(self.keys), tuple(part.nest() for part in self.parts))


class StoredGraph(StrictModel):
    block: StoredBlock
    returns: StoredNest


def store_inputs(program: Program, names: Sequence[str]) -> list[StoredInput]:
    variables: list[Any] = [program.variables[name] for name in names]
    return [StoredInput(name=each.name, shape=list(shape_of(each.specs)), dtype=each.dtype) for each in variables]


def store_graph(
    program: Program, inputs: Sequence[str], outputs: Sequence[str], nest: Nest
) -> tuple[StoredGraph, set[str]]:
    """The program pruned to `outputs`, and the variables that are left."""
    block, live = prune(program, outputs, keep_effects=False)
    for name in program.inputs:
        if name in live and name not in inputs:
            raise InputError(f"the outputs depend on {name!r}, which is not among the inputs to save")
    block.results = tuple(outputs)
    return StoredGraph(block=_store_block(block), returns=StoredNest.of(nest)), live


def _store_block(block: Block) -> StoredBlock:
    return StoredBlock(ops=[_store(each) for each in block.ops], results=[str(name) for name in block.results])


def _store(instruction: Instruction) -> StoredConstant | StoredOp | StoredCase:
    match instruction:
        case Constant(output, value):
            array = to_host(value)
            return StoredConstant(
                output=output, dtype=array.dtype.name, shape=list(array.shape), values=array.ravel().tolist()
            )
        case Compute(op, _, inputs, weights, output, training):
            return StoredOp(
                output=output,
                op=op.name,
                arguments=op.arguments,
                inputs=list(inputs.values()),
                weights=dict(weights),
                training=training,
                stops_gradient=instruction.stops_gradient,
            )
        case Switch(conditions, blocks, outputs):
            stored = [_store_block(block) for block in blocks]
            return StoredCase(outputs=list(outputs), conditions=list(conditions), blocks=stored)
    raise InputError("a saved model holds a forward pass only, but these outputs depend on a gradient")


class SavedLayer(Layer):
    """Records a stored graph through `apply`, which checks every op of it as it would a user's."""

    def __init__(
        self, inputs: Sequence[StoredInput], graphs: Mapping[bool, StoredGraph], weights: Mapping[str, Weight]
    ) -> None:
        self._inputs, self._graphs, self._weights = inputs, graphs, weights
        self.training = False

    def members(self) -> Iterator[tuple[str, Layer | Weight]]:
        yield from self._weights.items()

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) != len(self._inputs):
            raise InputError(f"the saved model takes {len(self._inputs)} inputs, but was given {len(inputs)}")
        graph = self._graphs[self.training]
        values = {
            **self._weights,
            **{each.name: value for each, value in zip(self._inputs, inputs, strict=True)},
        }
        return graph.returns.nest().fill(_record(graph.block, values))


def _record(block: StoredBlock, values: dict[str, Any]) -> list[Any]:
    for stored in block.ops:
        if isinstance(stored, StoredConstant):
            array = np.array(stored.values, stored.dtype).reshape(stored.shape)
            values[stored.output] = current_builder().variable(array)
        elif isinstance(stored, StoredOp):
            op = define("op", {**OPS, **_OWN_OPS}, stored.op, stored.arguments)
            weights = {slot: values[name] for slot, name in stored.weights.items()}
            with switched(GRAD_ENABLED, GRAD_ENABLED.get() and not stored.stops_gradient):
                values[stored.output] = apply(op, [values[name] for name in stored.inputs], weights, stored.training)
        else:
            *branches, default = (functools.partial(_record, inner, values) for inner in stored.blocks)
            choices = list(zip((values[name] for name in stored.conditions), branches, strict=True))
            values.update(zip(stored.outputs, case(choices, default), strict=True))
    return [values[name] for name in block.results]
