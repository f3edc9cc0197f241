"""Calls an op again on float64 operands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..events import Replayed, Tensor
from .schemas import Schema
from .tensors import mapped, tensors_in, to_array, unreadable

_DRAWS = 2
_OPEN_RESULTS = {
    "aten._ctc_loss": (1,),
    "aten._linalg_eigh": (1,),
    "aten._linalg_svd": (0, 2),
    "aten.linalg_eig": (0, 1),
    "aten.linalg_qr": (0, 1),
}
"""These have many right values: a workspace that is partly unwritten, or vectors of either sign."""


def call_in_float64(func: Any, arguments: dict[str, Any], operand: Callable[[Any], Any], on_cpu: bool = False) -> Any:
    """`operand` gives what stands for each tensor. Every float dtype that is asked for becomes float64."""
    wide = {name: mapped(value, operand) for name, value in arguments.items()}
    for name, value in arguments.items():
        if isinstance(value, torch.dtype) and value.is_floating_point:
            wide[name] = torch.float64
    if "half_to_float" in wide:
        wide["half_to_float"] = False
    if on_cpu and wide.get("device") is not None:
        wide["device"] = torch.device("cpu")
    # An op that makes floats of integers, or of nothing, makes them in the default dtype.
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        positional = [wide.pop(each.name) for each in func._schema.arguments if not each.kwarg_only]
        return func(*positional, **wide)
    finally:
        torch.set_default_dtype(usual)


def results_of(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, tuple) else [result]


def also_written(schema: Schema, arguments: dict[str, Any], results: list[Any]) -> dict[str, Any]:
    """The arguments that an op wrote to and did not return."""
    return {name: arguments[name] for name in schema.written if not any(arguments[name] is each for each in results)}


def replayed(func: Any, schema: Schema, arguments: dict[str, Any]) -> list[Replayed | None] | None:
    """Call it before the op runs. None if the op has no float64 kernel on the CPU."""
    generator = torch.Generator().manual_seed(0)

    def outcome(shaken: bool) -> list[Any]:
        copies = {name: mapped(value, lambda each: _copy(each, shaken, generator)) for name, value in arguments.items()}
        results = results_of(call_in_float64(func, copies, lambda each: each, on_cpu=True))
        tensors = tensors_in([*results, *also_written(schema, copies, results).values()])
        # A tensor that only stands for zeros has no memory, and a kernel that reads it crashes.
        return [torch.zeros(each.shape, dtype=each.dtype) if each._is_zerotensor() else each for each in tensors]

    try:
        exact = outcome(shaken=False)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    if any(map(unreadable, exact)):
        return None
    moved = [torch.zeros(each.shape, dtype=torch.float64, device="cpu") for each in exact]
    try:
        for _ in range(_DRAWS):
            for size, first, other in zip(moved, exact, outcome(shaken=True), strict=True):
                if first.is_floating_point() and other.shape == first.shape:
                    torch.fmax(size, (other - first).abs(), out=size)
    except (RuntimeError, ValueError):
        return None
    replays = (
        Replayed(Tensor(to_array(first), str(first.dtype).removeprefix("torch.")), Tensor(to_array(size), "float64"))
        for first, size in zip(exact, moved, strict=True)
    )
    return [None if position in _OPEN_RESULTS.get(schema.name, ()) else each for position, each in enumerate(replays)]


def _copy(tensor: Any, shaken: bool, generator: Any) -> Any:
    if not tensor.is_floating_point():
        return tensor.to("cpu", copy=True)
    copy = tensor.to("cpu", torch.float64, copy=True)
    if shaken:
        lots = torch.rand(copy.shape, generator=generator, dtype=torch.float64, device="cpu")
        copy *= 1 + (lots - 0.5) * torch.finfo(tensor.dtype).eps
    return copy
