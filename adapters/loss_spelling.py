"""How both frameworks build and call a loss layer."""

from collections.abc import Mapping
from typing import Any

from harness.ops import Op

from .spelling import Spelling, invocation, placeholders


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
