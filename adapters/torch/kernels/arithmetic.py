"""Arithmetic on broadcast operands, comparisons and choices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, Operand, apply, binary, is_float, kernels

from .operands import leading, promoted, same, scaled

_LIMITS = {"clamp_min": "maximum", "clamp_max": "minimum", "max": "maximum", "min": "minimum"}


def _as_array(number: Any, like: Any) -> Any:
    return number if isinstance(number, np.ndarray) else np.asarray(number).astype(like.dtype)


def _binary(call: KernelCall) -> Iterator[Claim]:
    x, other = promoted(call, *leading(call, 2))
    x, alpha = _as_array(x, call.result), call.get("alpha", 1) + 0
    if not x.ndim and np.ndim(other) and call.name in ("add", "mul") and alpha == 1:
        x, other = other, x
    if call.name in ("div", "remainder") and is_float(x) and not np.ndim(other) and other == 0:
        # The catalogue refuses a scalar divisor of zero.
        yield Claim(apply(call.name, x, _as_array(other, x)), call.result)
    elif call.name in ("add", "sub"):
        yield Claim(binary(call.name, x, other, alpha=alpha), call.result)
    else:
        yield Claim(binary(call.name, x, other if alpha == 1 else float(other) * alpha), call.result)


def _division(call: KernelCall) -> Iterator[Claim]:
    mode = "floor" if call.name == "floor_divide" else call.get("rounding_mode")
    if not mode:
        yield from _binary(call)
        return
    x, other = promoted(call, *leading(call, 2))
    if mode != "floor":
        raise UnsupportedError(f"rounding_mode={mode}")
    if not is_float(call.result):
        yield Claim(binary("floor_divide", x, other), call.result)
        return
    other = _as_array(other, call.result)
    if not (np.isfinite(x).all() and np.isfinite(other).all() and other.all()):
        raise UnsupportedError("floor division by zero, or of what is not finite")
    # The floor of the rounded quotient would be wrong just below a whole number.
    yield Claim(apply("div", apply("sub", x, apply("remainder", x, other)), other), call.result)


def _reversed_subtraction(call: KernelCall) -> Iterator[Claim]:
    x, other = promoted(call, *leading(call, 2))
    yield Claim(binary("sub", _as_array(other, call.result), x, alpha=call["alpha"]), call.result)


def _add_product(call: KernelCall) -> Iterator[Claim]:
    x, first, second = promoted(call, *leading(call, 3))
    factor = np.asarray(call.get("value", call.get("scalars", 1))).item()
    term = apply("mul" if call.name == "addcmul" else "div", scaled(first, factor), second)
    yield Claim(apply("add", x, term), call.result)


def _lerp(call: KernelCall) -> Iterator[Claim]:
    start, end, weight = leading(call, 3)
    # From the nearer end, as PyTorch does, so that a weight of 1 gives that end.
    if np.ndim(weight):
        is_far = np.abs(weight) >= 0.5
        start, end = np.where(is_far, end, start), np.where(is_far, start, end)
        weight = np.where(is_far, 1 - weight.astype(np.promote_types(weight.dtype, np.float32)), weight)
    elif abs(float(weight)) >= 0.5:
        start, end, weight = end, start, 1 - float(weight)
    yield Claim(apply("add", start, binary("mul", apply("sub", end, start), weight)), call.result)


def limit(call: KernelCall) -> Iterator[Claim]:
    x, other = promoted(call, *leading(call, 2))
    yield Claim(binary(_LIMITS.get(call.name, call.name), x, other), call.result)


def _clamp(call: KernelCall) -> Iterator[Claim]:
    x, low, high = promoted(call, *leading(call, 3))
    are_numbers = all(each is None or (isinstance(each, int | float) and np.isfinite(each)) for each in (low, high))
    if is_float(x) and are_numbers and (low is None or high is None or low <= high):
        yield Claim(apply("clamp", x, min=low, max=high), call.result)
        return
    limited: Any = x if low is None else binary("maximum", x, low)
    yield Claim(limited if high is None else binary("minimum", limited, high), call.result)


def _common(x: Any, other: Any) -> list[Any]:
    """Both in the dtype that PyTorch compares in. A number, or a tensor without axes, gives way to one with some."""
    tensors = [each for each in (x, other) if is_float(each)]
    deciding = [each for each in tensors if each.ndim] or tensors
    if len({each.dtype for each in deciding}) > 1:
        dtype = np.result_type(*(np.float64 if each.itemsize == 8 else np.float32 for each in deciding))
    else:
        dtype = deciding[0].dtype if deciding else np.dtype(np.float32 if isinstance(other, float) else np.int64)
    if not tensors and x.dtype != np.int64:
        raise UnsupportedError(f"a comparison in {x.dtype}")
    return [np.asarray(each).astype(dtype, copy=False) for each in (x, other)]


def _comparison(call: KernelCall) -> Iterator[Claim]:
    yield Claim(apply(call.name, *_common(*leading(call, 2))), call.result.astype(bool, copy=False))


def _is_nan(call: KernelCall) -> Iterator[Claim]:
    yield Claim(apply("ne", call["self"], call["self"]), call.result)


def _is_infinite(call: KernelCall) -> Iterator[Claim]:
    x = call["self"]
    infinity = _as_array(-np.inf if call.name == "isneginf" else np.inf, x)
    if not is_float(x):
        raise UnsupportedError("integers")
    yield Claim(apply("eq", np.abs(x) if call.name == "isinf" else x, infinity), call.result)


def _where(call: KernelCall) -> Iterator[Claim]:
    condition, x, other = leading(call, 3)
    x, other = (each.astype(call.result.dtype, copy=False) for each in (x, other))
    yield Claim(apply("where", condition.astype(bool, copy=False), x, other), call.result)


def _masked_fill(call: KernelCall) -> Iterator[Claim]:
    got = call.result
    x, value = np.broadcast_to(call["self"], got.shape), np.asarray(call["value"]).astype(got.dtype)
    if is_float(x) and not np.isnan(value):
        yield Claim(apply("masked_fill", x, call["mask"], value=float(value)), got)
    else:
        yield Claim(apply("where", call["mask"], value, x), got)


def _nan_to_num(call: KernelCall) -> Iterator[Claim]:
    x = call["self"]
    if not is_float(x):
        yield same(x, call.result)
        return
    largest = np.nextafter(_as_array(np.inf, x), _as_array(0, x))
    replaced: Operand = x
    for name, is_it, usual in (
        ("nan", np.isnan(x), 0),
        ("posinf", x == np.inf, largest),
        ("neginf", x == -np.inf, -largest),
    ):
        replaced = expression = apply("where", np.asarray(is_it), _as_array(call.get(name, usual), x), replaced)
    yield Claim(expression, call.result)


KERNELS = {
    **kernels("add mul pow remainder sub", _binary),
    **kernels("div floor_divide", _division),
    **kernels("rsub", _reversed_subtraction),
    **kernels("addcdiv addcmul", _add_product),
    **kernels("lerp", _lerp),
    **kernels("clamp_max clamp_min maximum minimum", limit),
    **kernels("clamp", _clamp),
    **kernels("eq ge gt le lt ne", _comparison),
    **kernels("isnan", _is_nan),
    **kernels("isinf isneginf isposinf", _is_infinite),
    **kernels("where", _where),
    **kernels("masked_fill", _masked_fill),
    **kernels("nan_to_num", _nan_to_num),
}
