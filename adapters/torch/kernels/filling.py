"""Copies, casts, and tensors that are made of numbers."""

from collections.abc import Iterator

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, is_float, kernels

from .operands import filled, same

_CONSTANTS = {"zero": 0, "zeros": 0, "_efficientzerotensor": 0, "ones": 1}


def _copy(call: KernelCall) -> Iterator[Claim]:
    got = call.result
    source = np.broadcast_to(call.get("src", call["self"]), got.shape)
    if source.dtype == got.dtype:
        yield same(source, got)
        return
    is_whole = got.dtype.kind in "iu"
    if is_whole and source.dtype != bool:
        # What becomes of a value that the integers cannot hold depends on the processor.
        wide, limits = source.astype(np.float64), np.iinfo(got.dtype)
        if not (fits := (wide >= limits.min) & (wide < limits.max + 1)).any():
            raise UnsupportedError(f"values that {got.dtype} cannot hold")
        source, got = (source, got) if fits.all() else (source[fits], got[fits])
    yield Claim(apply("cast", source, dtype="int64" if is_whole else got.dtype.name), got)


def _constant(call: KernelCall) -> Iterator[Claim]:
    yield filled(_CONSTANTS[call.name.removeprefix("new_").removesuffix("_like")], call.result)


def _fill(call: KernelCall) -> Iterator[Claim]:
    yield filled(call.get("fill_value", call.get("value", call.get("s"))), call.result)


def _eye(call: KernelCall) -> Iterator[Claim]:
    yield filled(np.eye(*call.result.shape, dtype=bool), call.result)


def _range(call: KernelCall) -> Iterator[Claim]:
    got, start = call.result, call.get("start", 0)
    if call.name == "linspace":
        start, step = float(start), (float(call["end"]) - float(start)) / max(got.size - 1, 1)
    else:
        step = call.get("step", 1)
    if not is_float(got) and not (isinstance(start, int) and isinstance(step, int)):
        raise UnsupportedError("fractional steps in integers")
    counts = np.arange(got.size, dtype=np.float64 if is_float(got) else np.int64)
    yield Claim(apply("add", apply("mul", counts, other=step), other=start), got)


KERNELS = {
    **kernels("_to_copy clone copy lift_fresh_copy", _copy),
    **kernels("_efficientzerotensor new_ones new_zeros ones ones_like zero zeros zeros_like", _constant),
    **kernels("fill full full_like new_full scalar_tensor", _fill),
    **kernels("eye", _eye),
    **kernels("arange linspace", _range),
}
