"""Writes a pruned block as straight-line Python, in which each value is freed after its last use."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from harness.ops import Call
from harness.ops.sparse import dense

from ..checks import reads_indices
from ..tape import add_present
from .program import Block, Compute, Constant, Gradient, Instruction, Sum, Switch, Update
from .variable import Variable


class Line(NamedTuple):
    depth: int
    text: str
    names: tuple[str, ...]
    """The locals that it mentions."""


class Writer:
    """Variables become numbered locals, and everything else a numbered global: no name is run as code."""

    def __init__(self, variables: Mapping[str, Variable], block: Block) -> None:
        self.globals: dict[str, Any] = {"Call": Call, "dense": dense, "add": add_present, "NOTHING": {}}
        self.constants: dict[str, Any] = {}
        """Globals that must be put on the place."""
        self.kernels: dict[str, tuple[Compute, bool]] = {}
        """Globals that are forward kernels, and whether each must be checked at every run."""
        self._variables = variables
        self._locals: dict[object, str] = {}
        self._lines: list[Line] = []
        self._mentioned: list[str] = []
        self._computes = {op.output: op for op in block.walk() if isinstance(op, Compute)}
        self._needs: dict[str, set[str]] = {}
        for instruction in block.walk():
            if isinstance(instruction, Gradient):
                self._needs.setdefault(instruction.of, set()).update(instruction.outputs)

    def local(self, key: object) -> str:
        name = self._locals.setdefault(key, f"v{len(self._locals)}")
        self._mentioned.append(name)
        return name

    def lines(self, ops: Sequence[Instruction]) -> list[Line]:
        self._lines, self._mentioned = [], []
        self._write(ops, depth=1)
        return self._lines

    def read(self, name: str | None) -> str:
        if name is None:
            return "None"
        return f"scope[{str(name)!r}]" if self._variables[name].persistent else self.local(name)

    def _global(self, value: Any) -> str:
        name = f"g{len(self.globals)}"
        self.globals[name] = value
        return name

    def _emit(self, depth: int, text: str) -> None:
        self._lines.append(Line(depth, text, tuple(self._mentioned)))
        self._mentioned = []

    def _write(self, ops: Sequence[Instruction], depth: int) -> None:
        for instruction in ops:
            match instruction:
                case Constant(output, value):
                    name = self._global(value)
                    is_array = hasattr(value, "dtype")
                    if is_array:
                        self.constants[name] = value
                    copy = ".copy()" if is_array and self._variables[output].persistent else ""
                    self._emit(depth, f"{self.read(output)} = {name}{copy}")
                case Compute():
                    self._compute(instruction, depth)
                case Gradient():
                    self._gradient(instruction, depth)
                case Sum(total, share, output):
                    self._emit(depth, f"{self.local(output)} = add({self.read(total)}, {self.read(share)})")
                case Update(grads=grads):
                    self._emit(depth, f"yield {self._global(instruction)}, [{', '.join(map(self.read, grads))}]")
                case Switch():
                    self._switch(instruction, depth)

    def _operands(self, compute: Compute) -> str:
        def source(name: str) -> str:
            kept = compute.output in self._needs and self._variables[name].persistent
            return self.local((compute.output, name)) if kept else self.read(name)

        weights = [
            f"{slot}={source(name)}" if slot.isidentifier() else f"**{{{slot!r}: {source(name)}}}"
            for slot, name in compute.weights.items()
        ]
        return ", ".join([*map(source, compute.inputs.values()), *weights])

    def _compute(self, compute: Compute, depth: int) -> None:
        output, needs = compute.output, self._needs.get(compute.output)
        kernel = self._global(compute.kernels.forward)
        self.kernels[kernel] = (compute, reads_indices(compute.op))
        new_call = f"Call({bool(compute.training)}, {self._global(frozenset(needs or ()))})"
        if not needs and not compute.buffers:
            self._emit(depth, f"{self.local(output)} = {kernel}({new_call}, {self._operands(compute)})")
            return
        # The backward pass sees the weights that the forward pass saw, whatever has been written since.
        for name in compute.operands.values():
            if needs and self._variables[name].persistent:
                self._emit(depth, f"{self.local((output, name))} = {self.read(name)}")
        call = self.local((output, Call))
        forward = f"{self.local(output)} = {call}.output = {kernel}({call}, {self._operands(compute)})"
        self._emit(depth, f"{call} = {new_call}; {forward}")
        for slot in compute.buffers:
            call, buffer = self.local((output, Call)), self.read(compute.weights[slot])
            self._emit(depth, f"{buffer} = ({call}.buffers or NOTHING).get({slot!r}, {buffer})")

    def _gradient(self, gradient: Gradient, depth: int) -> None:
        compute = self._computes[gradient.of]
        kernel, call = self._global(compute.kernels.backward), self.local((gradient.of, Call))
        grad, shares = self.read(gradient.grad), self.local((Gradient, *gradient.outputs.values()))
        backward = f"{kernel}({call}, dense({grad}), {self._operands(compute)})"
        taken = [f"{self.local(share)} = {shares}.get({name!r})" for name, share in gradient.outputs.items()]
        self._emit(depth, "; ".join([f"{shares} = NOTHING if {grad} is None else {backward}", *taken]))

    def _switch(self, switch: Switch, depth: int) -> None:
        for position, block in enumerate(switch.blocks):
            if position == len(switch.conditions):
                self._emit(depth, "else:")
            else:
                self._emit(depth, f"{'elif' if position else 'if'} {self.read(switch.conditions[position])}:")
            self._emit(depth + 1, "pass")
            self._write(block.ops, depth + 1)
            for output, result in zip(switch.outputs, block.results, strict=True):
                self._emit(depth + 1, f"{self.local(output)} = {self.read(result)}")


def function_source(name: str, arguments: Sequence[str], lines: Sequence[Line], results: Sequence[str]) -> str:
    """A generator. It yields each `Update` with its gradients, and at last None with the results."""
    # Without loops, the last line to mention a local is its last use on every path that reaches that line.
    last_use = {local: position for position, line in enumerate(lines) for local in line.names}
    kept = set(results)
    text = [f"def {name}({', '.join(['scope', *arguments])}):"]
    # A result from a branch that is not taken stays None.
    text += [f"    {local} = None" for local in _without(results, arguments) if local in last_use]
    for position, line in enumerate(lines):
        text.append("    " * line.depth + line.text)
        spent = [local for local in dict.fromkeys(line.names) if last_use[local] == position and local not in kept]
        if spent and not line.text.endswith(":"):
            text.append("    " * line.depth + f"del {', '.join(spent)}")
    return "\n".join([*text, f"    yield None, [{', '.join(results)}]", ""])


def _without(names: Iterable[str], others: Iterable[str]) -> list[str]:
    excluded = set(others)
    return [name for name in names if name not in excluded]
