"""How a framework spells an op, as Python source.

The model that an adapter runs is generated source, so compilers see ordinary code, and a script for a
bug report holds the very calls that ran. Only checked arguments are written into it, never a user's text.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.ops import Op
from harness.ops.recurrent import Recurrent


@dataclass(frozen=True)
class WeightLayout:
    """Where a layer keeps one of the case's parameters or buffers, if not under the same name and layout."""

    attributes: tuple[str, ...]
    """Dotted attribute paths. Several hold equal parts of it, cut along its first axis."""
    transposed: bool = False


@dataclass(frozen=True)
class Spelling:
    call: str
    """An expression in which `{0}`, `{1}` are the inputs, `{layer}` is the layer and `{training}` the mode."""
    make: str | None = None
    """An expression that builds the layer."""
    stored: Mapping[str, WeightLayout] = field(default_factory=dict)
    takes_tied_weights: bool = True
    """False if the layer would go on using its own weight after another was assigned in its place."""
    recent_arguments: Mapping[str, str] = field(default_factory=dict)
    """The arguments in it that older releases lack, each with the function or class that takes it."""


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"float({str(value)!r})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    return repr(value)


def invocation(target: str, /, *sources: str, **arguments: Any) -> str:
    """The source of a call: `sources` as they are, then `arguments` as literals."""
    written = [*sources, *(f"{name}={literal(value)}" for name, value in arguments.items())]
    return f"{target}({', '.join(written)})"


def placeholders(count: int) -> list[str]:
    return [f"{{{position}}}" for position in range(count)]


def function(target: str, count: int = 1, /, **arguments: Any) -> Spelling:
    """A function of `count` inputs."""
    return Spelling(invocation(target, *placeholders(count), **arguments))


def layer(
    target: str, count: int = 1, stored: Mapping[str, WeightLayout] | None = None, /, **arguments: Any
) -> Spelling:
    """A layer class, built with these arguments and called on `count` inputs."""
    return Spelling(invocation("{layer}", *placeholders(count)), invocation(target, **arguments), stored or {})


def loss_layer(target: str, tensor: str, op: Op, arguments: Mapping[str, Any]) -> Spelling:
    """`tensor` is the source that makes a tensor from the list at `{}`. Lists of weights go through it."""
    lists = {name: list(value) for name, value in arguments.items() if isinstance(value, tuple)}
    plain = {name: value for name, value in arguments.items() if name not in lists and value is not None}
    tensors = [f"{name}={tensor.format(values)}" for name, values in lists.items()]
    # A bare detach shares memory, which Paddle's to_static then feels free to overwrite.
    sources = [
        f"{source}.clone().detach()" if name in op.constant_inputs else source
        for name, source in zip(op.inputs, placeholders(len(op.inputs)), strict=True)
    ]
    return Spelling(invocation("{layer}", *sources), invocation(target, *tensors, **plain))


def recurrent_call(op: Recurrent, initial_states: int) -> str:
    """The layer gives `(sequence, hidden)`, or for an LSTM, `(sequence, (hidden, cell))`."""
    call = ["{layer}({0})", "{layer}({0}, {1})", "{layer}({0}, ({1}, {2}))"][initial_states]
    picks = {"sequence": "[0]", "hidden": "[1][0]" if op.name == "lstm" else "[1]", "cell": "[1][1]"}
    return call + picks[op.output]
