"""A program: blocks of ops over named variables."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from harness.ops import Op

from ..precision import Kernels
from ..tensor import Weight
from ..update import Updater
from .variable import Variable


@dataclass(frozen=True)
class Constant:
    """A fixed value. In a startup program, the one that a variable of the scope starts from."""

    output: str
    value: Any

    def __str__(self) -> str:
        return f"{self.output} = constant"


@dataclass(frozen=True)
class Compute:
    op: Op
    kernels: Kernels
    inputs: Mapping[str, str]
    """By the op's name for each."""
    weights: Mapping[str, str]
    output: str
    training: bool
    needs: tuple[str, ...]
    """The operands that it passes a gradient to."""
    stops_gradient: bool
    """Whether it was recorded under `no_grad`."""
    buffers: tuple[str, ...]
    """The weights that it may write."""

    @property
    def operands(self) -> dict[str, str]:
        return {**self.inputs, **self.weights}

    def __str__(self) -> str:
        return f"{self.output} = {self.op.name}({', '.join(self.operands.values())})"


@dataclass(frozen=True)
class Gradient:
    """The backward pass of the op that computes `of`. If `grad` has not arrived, nor do the outputs."""

    of: str
    grad: str
    outputs: Mapping[str, str]
    """By operand."""

    def __str__(self) -> str:
        return f"{', '.join(self.outputs.values())} = gradient({self.of}, {self.grad})"


@dataclass(frozen=True)
class Sum:
    """Adds a further share to a gradient."""

    total: str
    share: str
    output: str

    def __str__(self) -> str:
        return f"{self.output} = sum({self.total}, {self.share})"


@dataclass(frozen=True)
class Update:
    """An optimizer's step. It reads and writes its rates, counts and state in the scope."""

    updater: Updater
    parameters: tuple[str, ...]
    grads: tuple[str | None, ...]

    def __str__(self) -> str:
        return f"update {self.updater.name}({', '.join(self.parameters)})"


@dataclass(frozen=True)
class Switch:
    """Runs the block of the first true condition, or else the last block. Its results become the outputs."""

    conditions: tuple[str, ...]
    blocks: tuple["Block", ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"{', '.join(self.outputs) or '()'} = case"]
        for condition, block in zip([*self.conditions, "default"], self.blocks, strict=True):
            body = "\n".join([*map(str, block.ops), f"give {', '.join(map(str, block.results))}".strip()])
            lines += [f"  {condition}:", *(f"    {line}" for line in body.splitlines())]
        return "\n".join(lines)


Instruction: TypeAlias = Constant | Compute | Gradient | Sum | Update | Switch


@dataclass
class Block:
    number: int = 0
    ops: list[Instruction] = field(default_factory=list)
    results: tuple[str | None, ...] = ()
    """None is a gradient that this block does not give."""

    def walk(self) -> Iterator[Instruction]:
        """Every op, those of inner blocks too, in the order they were recorded."""
        waiting = self.ops[::-1]
        while waiting:
            instruction = waiting.pop()
            yield instruction
            if isinstance(instruction, Switch):
                waiting += [inner for block in instruction.blocks for inner in block.ops][::-1]


class Program:
    """Filled inside `building(main, startup)`, and run by an `Executor`. `print` shows its ops."""

    def __init__(self) -> None:
        self.block = Block()
        self.variables: dict[str, Variable] = {}
        self.inputs: list[str] = []
        self.names: dict[object, str] = {}
        """The name of each weight that it uses. A startup program also names optimizers."""
        self.version = 0
        """Grows with every change, so that an executor knows when its plans are stale."""

    def named_weights(self) -> dict[str, Weight]:
        """The parameters and buffers that it was built from. Their present values are in the scope."""
        return {name: weight for weight, name in self.names.items() if isinstance(weight, Weight)}

    def op_names(self) -> list[str]:
        """Each op's name, in branches too, or `constant`, `gradient`, `sum`, `update` or `case`."""
        kinds = {Constant: "constant", Gradient: "gradient", Sum: "sum", Update: "update", Switch: "case"}
        return [op.op.name if isinstance(op, Compute) else kinds[type(op)] for op in self.block.walk()]

    def clone(self, *, training: bool | None = None) -> "Program":
        """A copy, optionally with every op in train or in eval mode. An eval copy has no updates."""
        copy = Program()
        copy.block = _switched(self.block, training)
        copy.variables, copy.inputs, copy.names = dict(self.variables), list(self.inputs), dict(self.names)
        copy.version = self.version
        return copy

    def __str__(self) -> str:
        inputs = [f"{name} = input {self.variables[name].description}" for name in self.inputs]
        return "\n".join([*inputs, *map(str, self.block.ops)])


class GradientOf:
    """`gradients[x]` is the variable that holds the gradient of a variable or parameter, or None."""

    def __init__(self, program: Program, totals: Mapping[str, str]) -> None:
        self._program, self._totals = program, totals

    def __getitem__(self, of: Variable | Weight) -> Variable | None:
        name = of.name if isinstance(of, Variable) else self._program.names.get(of, "")
        return self._program.variables[self._totals[name]] if name in self._totals else None


def _switched(block: Block, training: bool | None) -> Block:
    ops: list[Instruction] = []
    for instruction in block.ops:
        if isinstance(instruction, Switch):
            blocks = tuple(_switched(inner, training) for inner in instruction.blocks)
            ops.append(dataclasses.replace(instruction, blocks=blocks))
        elif isinstance(instruction, Compute) and training is not None:
            ops.append(dataclasses.replace(instruction, training=training))
        elif not (isinstance(instruction, Update) and training is False):
            ops.append(instruction)
    return Block(block.number, ops, block.results)
