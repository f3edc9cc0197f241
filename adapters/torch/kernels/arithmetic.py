"""Arithmetic, functions of each element, copies and casts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, binary, is_float, kernels
from harness.adapter.ops import OPS

_FUNCTIONS = """abs atan ceil cos erf exp expm1 floor gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log
log1p mish neg reciprocal relu rsqrt sigmoid sign silu sin softplus softshrink sqrt tanh threshold"""
_BACKWARD = """gelu_backward hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward mish_backward
silu_backward softplus_backward softshrink_backward"""


def promoted(call: KernelCall, *names: str) -> list[Any]:
    """Integer and bool tensors as the result's dtype, which is how PyTorch takes them."""
    dtype = call.result.dtype
    if not is_float(call.result) and dtype != np.int64:
        raise UnsupportedError(f"arithmetic in {dtype}")
    values = [next(iter(call.arguments.values())) if name == "self" else call[name] for name in names]
    return [each.astype(dtype) if isinstance(each, np.ndarray) and not is_float(each) else each for each in values]


def own_arguments(call: KernelCall, op: str) -> dict[str, Any]:
    """Those that the catalogue's op has under the same name."""
    given = {name: call.get(name) for name in OPS[op].model_fields}
    return {name: value for name, value in given.items() if value is not None}


def second_name(call: KernelCall) -> str:
    return list(call.arguments)[1]


def _function(call: KernelCall) -> Iterator[Claim]:
    yield Claim(apply(call.name, *promoted(call, "self"), **own_arguments(call, call.name)), call.result)


def _function_backward(call: KernelCall) -> Iterator[Claim]:
    op, (grad, x, *_) = call.name.removesuffix("_backward"), call.arguments.values()
    yield Claim(apply(op, x, **own_arguments(call, op)), upstream=grad, gradients=[(x, call.result)])


def _from_output(call: KernelCall) -> Iterator[Claim]:
    """The kernel is not given the input, whose place the output takes."""
    output = call["output"]
    expression = apply(call.name.removesuffix("_backward"), output)
    yield Claim(expression, upstream=call["grad_output"], gradients=[(output, call.result)], saved={"output": output})


def _threshold_backward(call: KernelCall) -> Iterator[Claim]:
    x, threshold = call["self"], call["threshold"]
    expression = apply("threshold", x, threshold=threshold, value=0) if threshold else apply("relu", x)
    yield Claim(expression, upstream=call["grad_output"], gradients=[(x, call.result)])


def _binary(call: KernelCall) -> Iterator[Claim]:
    if call.get("rounding_mode"):
        raise UnsupportedError(f"rounding_mode={call['rounding_mode']}")
    x, other = promoted(call, "self", second_name(call))
    x = x if isinstance(x, np.ndarray) else np.array(x, call.result.dtype if is_float(call.result) else np.int64)
    if not x.ndim and np.ndim(other) and call.name in ("add", "mul") and call.get("alpha", 1) == 1:
        x, other = other, x
    yield Claim(
        binary(call.name, x, other, **({"alpha": call["alpha"]} if "alpha" in call.arguments else {})), call.result
    )


def _copy(call: KernelCall) -> Iterator[Claim]:
    got = call.result
    source = np.broadcast_to(call.get("src", call["self"]), got.shape)
    if source.dtype == got.dtype:
        yield Claim(apply("identity", source), got)
    else:
        yield Claim(apply("cast", source, dtype=got.dtype.name), got)


def _scale(call: KernelCall) -> Any:
    return call.get("value", call.get("scalars", 1))


def _add_product(call: KernelCall) -> Iterator[Claim]:
    x, first, second = promoted(call, "self", "tensor1", "tensor2")
    term = apply("mul" if call.name == "addcmul" else "div", binary("mul", first, _scale(call)), second)
    yield Claim(apply("add", x, term), call.result)


def _lerp(call: KernelCall) -> Iterator[Claim]:
    start, end, weight = list(call.arguments.values())[:3]
    if np.ndim(weight) == 0 and abs(float(weight)) >= 0.5:
        # From the nearer end, as PyTorch does, so that a weight of 1 gives that end.
        start, end, weight = end, start, 1 - float(weight)
    yield Claim(apply("add", start, binary("mul", apply("sub", end, start), weight)), call.result)


KERNELS = {
    **kernels(_FUNCTIONS, _function),
    **kernels(_BACKWARD, _function_backward),
    **kernels("sigmoid_backward tanh_backward", _from_output),
    **kernels("threshold_backward", _threshold_backward),
    **kernels("add div maximum minimum mul pow remainder sub", _binary),
    **kernels("_to_copy clone copy lift_fresh_copy", _copy),
    **kernels("addcdiv addcmul", _add_product),
    **kernels("lerp", _lerp),
}
