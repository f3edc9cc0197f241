"""Sums, norms and other reductions, running sums, and ranking."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, is_float, kernels

from .arithmetic import limit
from .operands import converted, filled, own_arguments, same

_OF_NOTHING = {"sum": 0, "prod": 1, "norm": 0, "logsumexp": -math.inf}
_NEAR_AN_EDGE = 1e-4


def _operand(call: KernelCall) -> Any:
    x, dtype = converted(call["self"], call.result), call.result.dtype
    adds_safely = dtype == np.int32 and "sum" in call.name and np.abs(x, dtype=float).sum() < np.iinfo(dtype).max
    if not (is_float(x) or dtype == np.int64 or adds_safely):
        raise UnsupportedError(f"arithmetic in {dtype}")
    return x


def _reduced(call: KernelCall, op: str, x: Any, got: Any, subject: str = "its result", **arguments: Any) -> Claim:
    if not x.size:
        return filled(_OF_NOTHING.get(op, math.nan), got, subject)
    # An empty list means every axis, and a tensor without axes takes 0 for one.
    dim = None if call.get("dim") == [] or not x.ndim else call.get("dim")
    return Claim(apply(op, x, dim=dim, keepdim=bool(x.ndim and call.get("keepdim")), **arguments), got, subject)


def _reduction(call: KernelCall) -> Iterator[Claim]:
    yield _reduced(call, call.name, _operand(call), call.result)


def _norm(call: KernelCall) -> Iterator[Claim]:
    x, order = _operand(call), float(call.get("ord", call.get("p", 2)))
    if math.isinf(order):
        yield _reduced(call, "amax" if order > 0 else "amin", np.abs(x), call.result)
    elif order == 0:
        yield _reduced(call, "sum", np.asarray(x != 0, x.dtype), call.result)
    else:
        yield _reduced(call, "norm", x, call.result, p=order)


def _spread(call: KernelCall) -> Iterator[Claim]:
    op, correction = call.name.removesuffix("_mean"), call.get("correction", 1)
    correction = int(correction) if correction == int(correction) else correction
    yield _reduced(call, op, call["self"], call.result, correction=correction)
    if op != call.name:
        yield _reduced(call, "mean", call["self"], call.results[1], "its mean")


def _extreme(call: KernelCall) -> Iterator[Claim]:
    if "other" in call.arguments:
        yield from limit(call)
        return
    yield _reduced(call, call.name, call["self"], call.result)
    if len(call.results) > 1:
        yield _reduced(call, f"arg{call.name}", call["self"], call.results[1], "its indices")


def _both_extremes(call: KernelCall) -> Iterator[Claim]:
    yield _reduced(call, "amin", call["self"], call.results[0], "its minimum")
    yield _reduced(call, "amax", call["self"], call.results[1], "its maximum")


def _position(call: KernelCall) -> Iterator[Claim]:
    x, got = call["self"], call.result
    if call.get("dim") is None:
        yield Claim(apply(call.name, x.reshape(-1)), got.reshape(()))
    else:
        yield _reduced(call, call.name, x, got)


def _scan(call: KernelCall) -> Iterator[Claim]:
    x = _operand(call)
    yield Claim(apply(call.name, x, dim=call["dim"]), call.result) if x.ndim else same(x, call.result)


def _ranking(call: KernelCall) -> Iterator[Claim]:
    x, values, indices = np.atleast_1d(call["self"], *call.results)
    arguments = own_arguments(call, call.name)
    if not arguments.pop("sorted", True):
        order = np.argsort(values, call["dim"], kind="stable")
        order = np.flip(order, call["dim"]) if call["largest"] else order
        values, indices = (np.take_along_axis(each, order, call["dim"]) for each in (values, indices))
    yield Claim(apply(call.name, x, **arguments), values)
    yield Claim(apply(call.name, x, output="indices", **arguments), indices, "its indices")


def _histogram(call: KernelCall) -> Iterator[Claim]:
    """A mixture of experts counts each expert's tokens with it."""
    x, got, bins, low, high = call["self"].reshape(-1), call.result, call["bins"], call["min"], call["max"]
    if low >= high:
        raise UnsupportedError("limits that are taken from the data")
    places = (x[(x >= low) & (x <= high)].astype(np.float64) - low) * bins / (high - low)
    edges = np.round(places)
    if np.any((np.abs(places - edges) < _NEAR_AN_EDGE) & (edges > 0) & (edges < bins) & (high - low != bins)):
        raise UnsupportedError("a value at the edge of a bin")
    yield filled(np.bincount(np.minimum(places.astype(np.int64), bins - 1), minlength=bins), got)


KERNELS = {
    **kernels("amax amin logsumexp mean prod sum", _reduction),
    **kernels("linalg_vector_norm norm", _norm),
    **kernels("std std_mean var var_mean", _spread),
    **kernels("max min", _extreme),
    **kernels("aminmax", _both_extremes),
    **kernels("argmax argmin", _position),
    **kernels("cumprod cumsum", _scan),
    **kernels("sort topk", _ranking),
    **kernels("histc", _histogram, is_partial=True),
}
