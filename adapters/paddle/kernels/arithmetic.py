"""Arithmetic, functions of each element, copies, casts and dropout."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, apply, binary, is_float, kernels

from .given import Given, Output, by_row, channels_first, promoted, reads

_FUNCTIONS = """abs atan ceil cos erf exp expm1 floor log log1p logit neg reciprocal rsqrt sign sin sqrt square tanh"""
_ACTIVATIONS = """celu elu glu hardshrink hardswish hardtanh leaky_relu mish relu relu6 sigmoid silu softplus softshrink
softsign tanhshrink"""
_BINARY = {
    "add": "add Tensor.__add__ Tensor.__radd__ _C_ops.add",
    "sub": "subtract Tensor.__sub__ Tensor.__rsub__ _C_ops.subtract",
    "mul": "multiply Tensor.__mul__ Tensor.__rmul__ _C_ops.multiply",
    "div": "divide Tensor.__truediv__ Tensor.__rtruediv__ Tensor.__div__ Tensor.__rdiv__ _C_ops.divide",
    "pow": "pow Tensor.__pow__ Tensor.__rpow__ _C_ops.pow _C_ops.elementwise_pow",
    "remainder": "remainder Tensor.__mod__ Tensor.__rmod__",
    "maximum": "maximum _C_ops.maximum",
    "minimum": "minimum _C_ops.minimum",
    "lt": "Tensor.__lt__ _C_ops.less_than",
    "le": "Tensor.__le__ _C_ops.less_equal",
    "gt": "Tensor.__gt__ _C_ops.greater_than",
    "ge": "Tensor.__ge__ _C_ops.greater_equal",
    "eq": "Tensor.__eq__ _C_ops.equal",
    "ne": "Tensor.__ne__ _C_ops.not_equal",
}


def _binary(op: str, given: Given) -> Expression:
    given.require(rounding_mode=None)
    x, other = promoted(given, "x"), promoted(given, "y")
    if not isinstance(other, np.ndarray | int | float) or not isinstance(x, np.ndarray):
        raise UnsupportedError(f"an operand of type {type(other).__name__}")
    if not is_float(x) and (x.dtype == bool or (not isinstance(other, int) and np.asarray(other).dtype.kind != "i")):
        raise UnsupportedError(f"these operands in {x.dtype}")
    if given.name.startswith("__r") and op not in ("add", "mul"):
        x, other = other if isinstance(other, np.ndarray) else np.array(other, x.dtype), x
    alpha = {"alpha": given["alpha"]} if given.get("alpha", 1) != 1 else {}
    return apply(op, x, other, **alpha) if isinstance(other, np.ndarray) else binary(op, x, other, **alpha)


def _scale(given: Given) -> Expression:
    given.require(act=None)
    x, scale, bias = given.take("x"), given["scale"], float(given["bias"])
    if not is_float(x):
        raise UnsupportedError(f"scaling in {x.dtype}")
    if not bias:
        return binary("mul", x, scale)
    if given["bias_after_scale"]:
        return binary("add", binary("mul", x, scale), bias)
    return binary("mul", binary("add", x, bias), scale)


def _added(operands: list[Any]) -> Expression:
    total = reduce(partial(apply, "add"), operands)
    return total if isinstance(total, Expression) else apply("identity", total)


def _add_n(given: Given) -> Expression:
    return _added([given.take("x", at=at) for at in range(len(given.arguments["x"]))])


def _accumulate(call: KernelCall) -> Iterator[Claim]:
    """The shares are added in an order that is not known, which is what `sum` allows."""
    shares = np.stack([each.astype(call.result.dtype) for each in call["shares"]])
    yield Claim(apply("sum", shares, dim=0), call.result, "the sum of a gradient's shares")


def _copy(given: Given) -> Expression:
    x = given.take("x")
    if not isinstance(x, np.ndarray):
        raise UnsupportedError("a copy of what is no tensor")
    asked = given.get("dtype", given.dtype.name)
    return apply("identity", x) if x.dtype.name == asked else apply("cast", x, dtype=asked)


def _gelu(given: Given) -> Expression:
    return apply("gelu", given.take("x"), approximate="tanh" if given["approximate"] in (True, "tanh") else "none")


def _clip(given: Given) -> Expression:
    if any(np.size(given.get(name)) > 1 for name in ("min", "max")):
        raise UnsupportedError("a limit for each element")
    return apply("clamp", given.take("x"), min=given.get("min"), max=given.get("max"))


def _hardsigmoid(given: Given) -> Expression:
    line = binary("add", binary("mul", given.take("x"), given["slope"]), given["offset"])
    return apply("clamp", line, min=0, max=1)


def _prelu(given: Given) -> Output:
    layout = channels_first(given["data_format"] if given.arguments["weight"].size > 1 else None)
    weight = given.take("weight", np.ravel)
    return Output(
        apply("prelu", given.take("x", layout), weights={"weight": weight}, num_parameters=weight.size), layout
    )


def _where(given: Given) -> Expression:
    return apply("where", given.take("condition"), given.take("x"), given.take("y"))


def _masked_fill(given: Given) -> Expression:
    x, mask = given.take("x"), given.take("mask").astype(bool)
    if np.size(given["value"]) > 1 or np.broadcast_shapes(x.shape, mask.shape) != x.shape:
        raise UnsupportedError("a mask or a value that is larger than the input")
    return apply("masked_fill", x, mask, value=given["value"])


def _dropout(given: Given) -> Output:
    x, mask, p, training = given.take("x"), given.take("mask"), given["p"], bool(given["training"])
    if given["mode"] == "upscale_in_train":
        if x.dtype == np.float64 and training and p < 1:
            # The constant that Paddle keeps in float32 is 1 - p.
            return Output(binary("div", apply("dropout", x, mask, p=0.0), 1 - p))
        return Output(apply("dropout", x, mask, p=p), training=training)
    return Output(apply("dropout", x, mask, p=0.0) if training else binary("mul", x, 1 - p))


KERNELS = {
    **{name: kernel for op in _FUNCTIONS.split() for name, kernel in reads(f"{op} _C_ops.{op}", by_row(op)).items()},
    **{name: kernel for op in _ACTIVATIONS.split() for name, kernel in reads(f"F.{op}", by_row(op)).items()},
    **{
        name: kernel
        for op, names in _BINARY.items()
        for name, kernel in reads(names, partial(_binary, op), "x y").items()
    },
    **reads("_C_ops.relu _legacy_C_ops.relu", by_row("relu")),
    **reads("sigmoid _C_ops.sigmoid", by_row("sigmoid")),
    **reads("F.swish", by_row("silu")),
    **reads("F.log_sigmoid", by_row("logsigmoid")),
    **reads("F.thresholded_relu", by_row("threshold")),
    **reads("F.selu", by_row("selu", scale=1.0507009873554805, alpha=1.6732632423543772), is_partial=True),
    **reads("F.gelu", _gelu, "x approximate"),
    **reads("F.hardsigmoid", _hardsigmoid),
    **reads("F.prelu", _prelu),
    **reads("F.dropout", _dropout),
    **reads("_C_ops.scale", _scale, "x scale bias bias_after_scale"),
    **reads("_C_ops.add_n", _add_n, "x"),
    **reads("_C_ops.cast", _copy, "x dtype"),
    **reads("Tensor.clone Tensor.contiguous _C_ops.assign _C_ops.assign_out", _copy, "x"),
    **reads("Tensor.copy Tensor.set_value", _copy, "target x"),
    **reads("clip _C_ops.clip", _clip, "x min max"),
    **reads("_C_ops.where", _where, "condition x y"),
    **reads("masked_fill", _masked_fill, "x mask value"),
    **kernels("autograd.accumulate", _accumulate),
}
