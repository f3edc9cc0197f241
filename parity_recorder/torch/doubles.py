"""Calls an op again on float64 operands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ..events import Replayed, Tensor
from .schemas import Schema
from .tensors import dtype_of, mapped, tensors_in, to_array, unreadable

_DRAWS = 2
_REFUSALS = (RuntimeError, TypeError, ValueError, IndexError)
_FLOAT32_EPS = 2.0**-23
_NOISE_OVER_MOVEMENT = 4
"""The judge widens a movement by this for roundings that it does not show. Noise shows them."""
_MOST_NOISE = 64
"""A kernel whose results are erratic must not excuse itself."""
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
        return call_by_name(func, wide)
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

    def outcome(is_wide: bool, shake: int) -> list[Any]:
        def copy(tensor: Any) -> Any:
            return _copy(tensor, torch.float64 if is_wide else tensor.dtype, shake, generator)

        copies = {name: mapped(value, copy) for name, value in arguments.items()}
        result = (
            call_in_float64(func, copies, lambda each: each, on_cpu=True) if is_wide else call_by_name(func, copies)
        )
        results = results_of(result)
        tensors = tensors_in([*results, *also_written(schema, copies, results).values()])
        # A tensor that only stands for zeros has no memory, and a kernel that reads it crashes.
        return [torch.zeros(each.shape, dtype=each.dtype) if each._is_zerotensor() else each.cpu() for each in tensors]

    try:
        exact = outcome(is_wide=True, shake=0)
        if any(map(unreadable, exact)):
            return None
        moved = _movements(exact, lambda: outcome(is_wide=True, shake=1))
    except _REFUSALS:
        return None
    if "upsample" in schema.name and schema.name.removesuffix("_backward").endswith("_aa"):
        # No operand moves the samples' positions, which are rounded at the length of an axis.
        longest = max(max(each.shape[2:]) for each in (*exact, *tensors_in(arguments.values())))
        moved[0] += _FLOAT32_EPS * longest * exact[0].std() / _NOISE_OVER_MOVEMENT**2
    if schema.name == "aten._ctc_loss_backward":
        # At each time step it rounds a logarithm that is far larger than one ulp of an operand can move.
        moved[0] *= 1 + len(moved[0]) ** 0.5 / 2
    # The op's own roundings show when it runs as it is on operands one ulp away. A fault is in both runs, and cancels.
    with contextlib.suppress(*_REFUSALS):
        noises = _movements(outcome(is_wide=False, shake=0), lambda: outcome(is_wide=False, shake=2))
        for first, size, noise in zip(exact, moved, noises, strict=True):
            if first.is_floating_point() and first.numel() and noise.shape == size.shape:
                usual = size.nan_to_num(posinf=0).max() + _FLOAT32_EPS * first.nan_to_num(0, 0, 0).abs().max()
                torch.fmax(size, (noise / _NOISE_OVER_MOVEMENT).clamp(max=_MOST_NOISE * usual), out=size)
    replays = (
        Replayed(Tensor(to_array(first), dtype_of(first)), Tensor(to_array(size), "float64"))
        for first, size in zip(exact, moved, strict=True)
    )
    return [None if position in _OPEN_RESULTS.get(schema.name, ()) else each for position, each in enumerate(replays)]


def call_by_name(func: Any, arguments: dict[str, Any]) -> Any:
    named = dict(arguments)
    positional = [named.pop(each.name) for each in func._schema.arguments if not each.kwarg_only]
    return func(*positional, **named)


def _movements(results: list[Any], again: Callable[[], list[Any]]) -> list[Any]:
    """For each element, the furthest that it moves in a few draws."""
    moved = [torch.zeros(each.shape, dtype=torch.float64, device="cpu") for each in results]
    for _ in range(_DRAWS):
        for size, first, other in zip(moved, results, again(), strict=True):
            if first.is_floating_point() and other.shape == first.shape:
                torch.fmax(size, (other - first).abs().double(), out=size)
    return moved


def _copy(tensor: Any, dtype: Any, shake: int, generator: Any) -> Any:
    """Each element is off by up to `shake` roundings."""
    if not tensor.is_floating_point():
        return tensor.to("cpu", copy=True)
    copy = tensor.to("cpu", torch.float64, copy=True)
    if shake:
        lots = torch.rand(copy.shape, generator=generator, dtype=torch.float64, device="cpu")
        copy *= 1 + (lots - 0.5) * shake * torch.finfo(tensor.dtype).eps
    return copy.to(dtype)
