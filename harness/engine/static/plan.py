"""A program compiled for certain feeds and fetches."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from harness.errors import InputError
from harness.ops import Call
from harness.ops.arrays import Array

from ..checks import admit
from .codegen import Writer, function_source
from .program import Block, Compute, Constant, Instruction, Program, Switch, Update
from .prune import prune

PlanFunction: TypeAlias = Callable[..., Iterator[tuple[Update | None, list[Array]]]]
"""`run(scope, *feeds)` yields each update that is due, with its gradients, and at last the fetches."""


class Plan:
    """Holds the function `run`."""

    def __init__(self, program: Program, feeds: Sequence[str], fetches: Sequence[str | None]) -> None:
        block = self._start(program, feeds, fetches)
        lines = self._writer.lines(block.ops)
        arguments, results = list(map(self._writer.local, feeds)), list(map(self._writer.read, fetches))
        self._compile(function_source("run", arguments, lines, results))

    def _start(self, program: Program, feeds: Sequence[str], fetches: Sequence[str | None]) -> Block:
        block, live = prune(program, (name for name in fetches if name is not None), keep_effects=True)
        for name in program.inputs:
            if name in live and name not in feeds:
                raise InputError(f"the input {name!r} must be fed")
        for instruction in block.walk():
            if isinstance(instruction, Update):
                live.update((*instruction.parameters, instruction.updater.key("calls")))
        written = {instruction.output for instruction in block.ops if isinstance(instruction, Constant)}
        self.reads = {name for name in live - written if program.variables[name].persistent}
        """What must be in the scope."""
        self._writer = Writer(program.variables, block)
        return block

    def _compile(self, source: str) -> None:
        self._code = compile(source, "<plan>", "exec")

    def bind(
        self,
        put: Callable[[Array], Array],
        checked: bool,
        checking: Callable[[Compute], Callable[..., Array]] | None = None,
    ) -> dict[str, PlanFunction]:
        """The functions, with constants on a place. `checked` ones test every op's shapes as they go.

        `checking` gives another way to put the test before a forward kernel.
        """
        names = self._writer.globals | {name: put(value) for name, value in self._writer.constants.items()}
        for name, (compute, always) in self._writer.kernels.items():
            if checked or always:
                names[name] = (checking or _checking)(compute)
        exec(self._code, names)
        return names


class TwoPassPlan(Plan):
    """Holds `forward` and `backward`, for a program that is `forward` with a backward pass appended.

    `forward(scope, *feeds)` gives the fetches and then what it leaves for `backward(scope, *grads, *left)`.
    """

    def __init__(
        self,
        program: Program,
        feeds: Sequence[str],
        fetches: Sequence[str],
        grads: Sequence[str],
        gradients: Sequence[str | None],
        forward: Program,
    ) -> None:
        block = self._start(program, [*feeds, *grads], [*fetches, *gradients])
        writer = self._writer
        split = sum(_is_among(instruction, forward) for instruction in block.ops)
        first, second = writer.lines(block.ops[:split]), writer.lines(block.ops[split:])
        arguments = list(map(writer.local, feeds))
        known = {*arguments, *(local for line in first for local in line.names)}
        left = list(dict.fromkeys(local for line in second for local in line.names if local in known))
        self._compile(
            function_source("forward", arguments, first, [*map(writer.read, fetches), *left])
            + function_source("backward", [*map(writer.local, grads), *left], second, [*map(writer.read, gradients)])
        )


def _is_among(instruction: Instruction, forward: Program) -> bool:
    if isinstance(instruction, Switch):
        return instruction.blocks[0].number <= forward.version
    return isinstance(instruction, Constant | Compute)


def _checking(compute: Compute) -> Callable[..., Array]:
    op, training = compute.op, compute.training

    def forward(call: Call, *inputs: Array, **weights: Array) -> Array:
        admit(op, training, inputs, weights)
        return compute.kernels.forward(call, *inputs, **weights)

    return forward
