"""Removes the ops whose results nobody needs."""

import dataclasses
from collections.abc import Iterable, Sequence

from .program import Block, Compute, Constant, Gradient, Instruction, Program, Sum, Switch, Update


def prune(program: Program, wanted: Iterable[str], keep_effects: bool) -> tuple[Block, set[str]]:
    """The ops that compute `wanted`, and all the variables that they need.

    `keep_effects` also keeps the ops that write to the scope, and what those need.
    """
    pruner = _Pruner(program, set(wanted), keep_effects)
    return Block(ops=pruner.kept(program.block.ops)), pruner.live


@dataclasses.dataclass
class _Pruner:
    program: Program
    live: set[str]
    keep_effects: bool

    def kept(self, ops: Sequence[Instruction]) -> list[Instruction]:
        kept = [self._needed_part(instruction) for instruction in reversed(ops)]
        return [instruction for instruction in reversed(kept) if instruction is not None]

    def _needed_part(self, instruction: Instruction) -> Instruction | None:
        live = self.live
        match instruction:
            case Constant(output) if output in live or self.program.variables[output].persistent:
                return instruction
            case Compute() if instruction.output in live or self._writes(instruction):
                live.update(instruction.operands.values())
                return instruction
            case Gradient(of, grad, outputs) if not live.isdisjoint(outputs.values()):
                live.update((of, grad))
                return Gradient(of, grad, {name: share for name, share in outputs.items() if share in live})
            case Sum(total, share, output) if output in live:
                live.update((total, share))
                return instruction
            case Update(grads=grads) if self.keep_effects:
                live.update(grad for grad in grads if grad is not None)
                return instruction
            case Switch():
                return self._needed_switch(instruction)
        return None

    def _writes(self, compute: Compute) -> bool:
        return self.keep_effects and compute.training and bool(compute.buffers)

    def _needed_switch(self, switch: Switch) -> Switch | None:
        positions = [position for position, output in enumerate(switch.outputs) if output in self.live]
        blocks = []
        for block in switch.blocks:
            results = tuple(block.results[position] for position in positions)
            self.live.update(result for result in results if result is not None)
            blocks.append(Block(block.number, self.kept(block.ops), results))
        if not positions and not any(block.ops for block in blocks):
            return None
        self.live.update(switch.conditions)
        return Switch(switch.conditions, tuple(blocks), tuple(switch.outputs[position] for position in positions))
