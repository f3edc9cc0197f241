"""What the readers share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, Operand, apply, is_float
from harness.adapter.ops import OPS

LARGE = 1 << 17
"""Elements. Of a larger table, only the part that a call touches goes to the referee."""


def promoted(call: KernelCall, *values: Any) -> list[Any]:
    """Integer and bool tensors as the result's dtype, which is how PyTorch takes them."""
    dtype = call.result.dtype
    if not is_float(call.result) and dtype != np.int64:
        raise UnsupportedError(f"arithmetic in {dtype}")
    floats = [each.itemsize for each in values if is_float(each)]
    if call.get("out") is not None and dtype.itemsize > max(floats, default=4) and is_float(call.result):
        raise UnsupportedError("an `out` that is wider than the arithmetic")
    return [each.astype(dtype) if isinstance(each, np.ndarray) and not is_float(each) else each for each in values]


def leading(call: KernelCall, count: int) -> list[Any]:
    """The first arguments, whose names differ among overloads."""
    return list(call.arguments.values())[:count]


def own_arguments(call: KernelCall, op: str) -> dict[str, Any]:
    """Those that the catalogue's op has under the same name."""
    given = {name: call.get(name) for name in OPS[op].model_fields}
    return {name: value for name, value in given.items() if value is not None}


def converted(x: Any, like: Any) -> Any:
    """An operand of a kernel that takes a `dtype`, and converts before it computes."""
    return x if is_float(x) and x.itemsize < like.itemsize and is_float(like) else x.astype(like.dtype, copy=False)


def stand_in(shape: Sequence[int], like: Any) -> Any:
    """For an operand that a backward kernel is not given, since its values do not matter."""
    return np.broadcast_to(np.zeros((), like.dtype), shape)


def same(source: Any, got: Any, subject: str = "its result") -> Claim:
    return Claim(apply("identity", np.broadcast_to(source, got.shape)), got, subject)


def filled(value: Any, got: Any, subject: str = "its result") -> Claim:
    return same(np.asarray(value).astype(got.dtype), got, subject)


def asked(operands: Iterable[Any], results: Iterable[Any], mask: Iterable[bool] | None = None) -> list[tuple[Any, Any]]:
    """A backward kernel's gradients. One that its mask leaves out may hold anything."""
    pairs = list(zip(operands, results, strict=False))
    wanted = zip(pairs, [True] * len(pairs) if mask is None else mask, strict=False)
    return [pair for pair, is_wanted in wanted if is_wanted and pair[0] is not None and pair[1] is not None]


def gradient(expression: Expression, upstream: Any, x: Any, got: Any) -> Claim:
    return Claim(expression, upstream=upstream, gradients=[(x, got)])


def scaled(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else apply("mul", x, other=factor)


def each_axis(sizes: Sequence[int], rank: int) -> list[int]:
    """One number stands for every axis."""
    return list(sizes) * rank if len(sizes) == 1 else list(sizes)
