"""Appends a backward pass to a program, as gradient ops and sum ops."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops.specs import require

from .builder import Builder, current_builder
from .program import Compute, Gradient, GradientOf, Instruction, Sum, Switch
from .variable import Variable


def append_backward(loss: Variable, grad: Any = None) -> GradientOf:
    """Append the ops that differentiate `loss`, starting from `grad`, which is 1 for a single value.

    Inside a branch it differentiates what was recorded before the branch as well. A gradient that nothing
    fetches or uses costs nothing when the program runs.
    """
    builder = current_builder()
    if not isinstance(loss, Variable):
        raise InputError(f"the loss must be a variable of the program, not a {type(loss).__name__}")
    if grad is None:
        single = all(spec.size == 1 for spec in loss.specs)
        require(single, f"a backward pass from {loss.description} needs a gradient to start from")
        grad = np.ones(loss.specs[0].shape, loss.dtype)
    first = builder.variable(grad)
    require(first.specs == loss.specs, f"the gradient of {loss.description} cannot be {first.description}")
    return differentiate(builder, [(builder.variable(loss), first)])


def differentiate(builder: Builder, starts: Sequence[tuple[Variable, Variable]]) -> GradientOf:
    """`starts` pairs outputs with their gradients."""
    visible = [instruction for block in builder.open for instruction in block.ops]
    totals: ChainMap[str, str] = ChainMap()
    for output, grad in reversed(starts):
        if output.requires_grad:
            _add_share(builder, totals, output.name, grad.name)
    _reverse(builder, visible, totals)
    return GradientOf(builder.main, totals)


def _reverse(builder: Builder, ops: Sequence[Instruction], totals: ChainMap[str, str]) -> None:
    """`totals` names the sum so far of each variable's gradient. Shares are added latest use first."""
    for instruction in reversed(ops):
        if isinstance(instruction, Compute) and instruction.output in totals:
            operands = instruction.operands
            shares = {name: _gradient_variable(builder, operands[name]) for name in instruction.needs}
            builder.append(Gradient(instruction.output, totals[instruction.output], shares))
            for name in reversed(instruction.needs):
                _add_share(builder, totals, operands[name], shares[name])
        elif isinstance(instruction, Switch) and any(output in totals for output in instruction.outputs):
            _reverse_switch(builder, instruction, totals)


def _reverse_switch(builder: Builder, switch: Switch, totals: ChainMap[str, str]) -> None:
    """Running totals pass through the branch taken, so its shares are added in their turn, as in dygraph."""
    variables = builder.main.variables
    blocks, changes = [], []
    for forward in switch.blocks:
        inner = totals.new_child()
        with builder.inside() as block:
            for output, result in reversed(list(zip(switch.outputs, forward.results, strict=True))):
                if output in totals and result is not None and variables[result].requires_grad:
                    _add_share(builder, inner, result, totals[output])
            _reverse(builder, forward.ops, inner)
        blocks.append(block)
        changes.append(inner.maps[0])
    changed = list(dict.fromkeys(name for change in changes for name in change))
    for block, change in zip(blocks, changes, strict=True):
        block.results = tuple(change.get(name, totals.get(name)) for name in changed)
    outputs = builder.switch([variables[name] for name in switch.conditions], blocks)
    for name, total in zip(changed, outputs, strict=True):
        totals[name] = total.name


def _add_share(builder: Builder, totals: ChainMap[str, str], of: str, share: str) -> None:
    if of in totals:
        output = _gradient_variable(builder, of)
        builder.append(Sum(totals[of], share, output))
        share = output
    totals[of] = share


def _gradient_variable(builder: Builder, of: str) -> str:
    return builder.temporary(f"{of}.grad", builder.main.variables[of].specs).name
