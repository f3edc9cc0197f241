"""Kernels that join, repeat, rearrange or pad."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter.calls import Claim, Expression, KernelCall, apply, is_float, kernels

from .operands import filled, gradient, own_arguments, same

_MODES = {"reflection": "reflect", "replication": "replicate"}
_PADS = [f"{mode}_pad{rank}d" for mode in _MODES for rank in (1, 2, 3)]


def _join(call: KernelCall) -> Iterator[Claim]:
    parts = [each.astype(call.result.dtype, copy=False) for each in call["tensors"] if each.size]
    yield Claim(apply(call.name, *parts, dim=call["dim"]), call.result)


def _rearrangement(call: KernelCall) -> Iterator[Claim]:
    x, arguments = call["self"], own_arguments(call, call.name)
    if not x.ndim or (call.name == "flip" and not call["dims"]):
        yield same(x, call.result)
    else:
        yield Claim(apply(call.name, x, **{name: each for name, each in arguments.items() if each != []}), call.result)


def _constant_pad(call: KernelCall) -> Iterator[Claim]:
    x, got, widths = call["self"], call.result, call["pad"]
    value = np.asarray(call["value"]).astype(got.dtype)
    if not x.size or not widths:
        yield filled(x if x.size else value, got)
    elif is_float(x) and np.isfinite(value):
        yield Claim(apply("pad", x, pad=widths, value=float(value)), got)
    else:
        # The catalogue pads floats, with a finite number.
        x, value, got = (each if is_float(each) else each.astype(np.float64) for each in (x, value, got))
        is_padding = apply("eq", apply("pad", np.ones_like(x), pad=widths), other=0)
        yield Claim(apply("where", is_padding, value, apply("pad", x, pad=widths)), got)


def _padded(call: KernelCall, x: Any) -> Expression:
    return apply("pad", x, pad=call["padding"], mode=_MODES[call.name.partition("_")[0]])


def _pad(call: KernelCall) -> Iterator[Claim]:
    yield Claim(_padded(call, call["self"]), call.result)


def _pad_backward(call: KernelCall) -> Iterator[Claim]:
    yield gradient(_padded(call, call["self"]), call["grad_output"], call["self"], call.result)


KERNELS = {
    **kernels("cat stack", _join),
    **kernels("flip pixel_shuffle pixel_unshuffle repeat roll tril triu", _rearrangement),
    **kernels("constant_pad_nd", _constant_pad),
    **kernels(" ".join(_PADS), _pad),
    **kernels(" ".join(f"{name}_backward" for name in _PADS), _pad_backward),
}
