"""Functions of each element, activations and dropout."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import asked, gradient, leading, own_arguments, promoted, same, scaled

_FUNCTIONS = """abs atan ceil celu cos erf exp expm1 floor gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu
log log1p logit mish neg reciprocal relu rsqrt sgn sigmoid sign silu sin softplus softshrink sqrt tanh threshold"""
_BACKWARD = """gelu_backward glu_backward hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward
leaky_relu_backward log_sigmoid_backward logit_backward mish_backward silu_backward softplus_backward
softshrink_backward"""
_OPS = {"sgn": "sign", "log_sigmoid": "logsigmoid"}
_FORMULAS: dict[str, Callable[[Any], Expression]] = {
    "exp2": lambda x: apply("pow", np.array(2, x.dtype), x),
    "log2": lambda x: apply("div", apply("log", x), other=math.log(2)),
    "log10": lambda x: apply("div", apply("log", x), other=math.log(10)),
    "tan": lambda x: apply("div", apply("sin", x), apply("cos", x)),
}


def _function(call: KernelCall) -> Iterator[Claim]:
    op = _OPS.get(call.name, call.name)
    yield Claim(apply(op, *promoted(call, call["self"]), **own_arguments(call, op)), call.result)


def _formula(call: KernelCall) -> Iterator[Claim]:
    yield Claim(_FORMULAS[call.name](*promoted(call, call["self"])), call.result)


def _function_backward(call: KernelCall) -> Iterator[Claim]:
    name, (grad, x) = call.name.removesuffix("_backward"), leading(call, 2)
    op = _OPS.get(name, name)
    yield gradient(apply(op, x, **own_arguments(call, op)), grad, x, call.result)


def _from_output(call: KernelCall) -> Iterator[Claim]:
    """The kernel is not given the input, whose place the output takes."""
    output = call["output"]
    if call.name == "sigmoid_backward" and output.dtype == np.float16:
        # The CPU's kernel multiplies in float16.
        complement = apply("sub", np.ones((), output.dtype), output)
        product = apply("mul", apply("mul", call["grad_output"], complement), output)
        yield Claim(product, call.result, rounds_inside=True)
        return
    expression = apply(call.name.removesuffix("_backward"), output)
    yield Claim(expression, upstream=call["grad_output"], gradients=[(output, call.result)], saved={"output": output})


def _threshold_backward(call: KernelCall) -> Iterator[Claim]:
    x, threshold = call["self"], call["threshold"]
    expression = apply("threshold", x, threshold=threshold, value=0) if threshold else apply("relu", x)
    yield gradient(expression, call["grad_output"], x, call.result)


def _log_sigmoid(call: KernelCall) -> Iterator[Claim]:
    x, (output, buffer) = call["self"], call.results
    yield Claim(apply("logsigmoid", x), output)
    if buffer.size:
        yield Claim(apply("exp", -np.abs(x)), buffer, "its saved exponential")


def _elu_of(call: KernelCall, x: Any) -> Any:
    """With its two scales it also serves `selu` and `celu`."""
    alpha, inner = call["alpha"], call["input_scale"]
    if inner == 1:
        return scaled(apply("elu", x, alpha=alpha), call["scale"])
    if not math.isclose(alpha * inner, 1):
        raise UnsupportedError(f"input_scale={inner}")
    return scaled(apply("celu", x, alpha=alpha), call["scale"])


def _elu(call: KernelCall) -> Iterator[Claim]:
    yield Claim(_elu_of(call, call["self"]), call.result)


def _elu_backward(call: KernelCall) -> Iterator[Claim]:
    x, grad, scale = call["self_or_result"], call["grad_output"], call["scale"]
    if not call["is_result"]:
        yield gradient(_elu_of(call, x), grad, x, call.result)
        return
    below = scaled(apply("add", x, other=call["alpha"] * scale), call["input_scale"])
    yield Claim(apply("mul", grad, apply("where", np.asarray(x <= 0), below, np.array(scale, float))), call.result)


def _prelu_of(call: KernelCall) -> tuple[Expression, Any]:
    weight = call["weight"].reshape(-1)
    return apply("prelu", call["self"], weights={"weight": weight}, num_parameters=len(weight)), weight


def _prelu(call: KernelCall) -> Iterator[Claim]:
    yield Claim(_prelu_of(call)[0], call.result)


def _prelu_backward(call: KernelCall) -> Iterator[Claim]:
    """The weight's gradient comes element by element, for autograd to add up."""
    x, grad = call["self"], call["grad_output"]
    yield Claim(_prelu_of(call)[0], upstream=grad, gradients=asked([x], call.results))
    below = np.where(x > 0, np.zeros((), x.dtype), x)
    yield Claim(apply("mul", below, grad), call.results[1], "the gradient of its weight")


def _dropout(call: KernelCall) -> Iterator[Claim]:
    (output, mask), x = call.results, call["input"]
    if call.get("train", True):
        yield Claim(apply("dropout", x, mask, p=call["p"]), output)
    else:
        yield from (same(x, output), same(np.True_, mask, "its mask"))


def _dropout_backward(call: KernelCall) -> Iterator[Claim]:
    grad, scale = call["grad_output"], call["scale"]
    yield gradient(apply("dropout", grad, call["mask"], p=1 - 1 / scale if scale else 1.0), grad, grad, call.result)


KERNELS = {
    **kernels(_FUNCTIONS, _function),
    **kernels(" ".join(_FORMULAS), _formula),
    **kernels(_BACKWARD, _function_backward),
    **kernels("sigmoid_backward tanh_backward", _from_output),
    **kernels("threshold_backward", _threshold_backward),
    **kernels("log_sigmoid_forward", _log_sigmoid),
    **kernels("elu", _elu),
    **kernels("elu_backward", _elu_backward),
    **kernels("_prelu_kernel", _prelu),
    **kernels("_prelu_kernel_backward", _prelu_backward),
    **kernels("native_dropout", _dropout),
    **kernels("native_dropout_backward", _dropout_backward),
}
