"""Softmax and the norms."""

from typing import Any

import numpy as np

from harness.adapter.calls import Expression, apply

from .given import Given, Layout, Output, by_row, channels_first, flat, reads

_KERNEL_ARGUMENTS = "x running_mean running_var weight bias is_test momentum epsilon data_format is_global trainable"


def _softmax(given: Given) -> Output:
    x, axis = given.take("x"), given["axis"]
    operand = x if x.dtype == given.dtype else apply("cast", x, dtype=given.dtype.name)
    return Output(apply(given.name, operand, dim=axis), cut=[x] * (x.ndim > 1 and axis % x.ndim > 0))


def _affine(given: Given, layout: Layout = flat) -> tuple[dict[str, Any], bool, bool]:
    """The catalogue has no bias without a weight."""
    weight, bias = given.take("weight", layout), given.take("bias", layout)
    weight = np.ones_like(bias) if weight is None and bias is not None else weight
    return {"weight": weight, "bias": bias}, weight is not None, bias is not None


def _layer_norm(given: Given) -> Output:
    x, shape = given.take("x"), np.ravel(given["normalized_shape"]).tolist()
    weights, affine, bias = _affine(given, lambda array: array.reshape(shape))
    settings = {"normalized_shape": shape, "elementwise_affine": affine, "bias": bias, "eps": given["epsilon"]}
    return Output(apply("layer_norm", x, weights=weights, **settings), cut=[x] * (x.ndim > len(shape)))


def _batch_norm(given: Given) -> Output:
    if "is_test" in given.arguments:
        uses_batch = not given["is_global"] and (not given["is_test"] or given["trainable"])
    else:
        uses_batch = not given.get("use_global_stats", not given["training"])
    layout, (weights, affine, bias) = channels_first(given["data_format"]), _affine(given)
    buffers = {name: given.after(name) for name in ("running_mean", "running_var")}
    weights |= {name: given.arguments[name] for name in buffers}
    # Paddle's momentum is the share that is kept.
    settings = {"affine": affine, "bias": bias, "eps": given["epsilon"], "momentum": 1 - given["momentum"]}
    expression = apply("batch_norm", given.take("x", layout), weights=weights, **settings)
    return Output(expression, layout, buffers, bool(uses_batch))


def _group_norm(given: Given) -> Output:
    layout, (weights, affine, bias) = channels_first(given["data_format"]), _affine(given)
    settings = {"affine": affine, "bias": bias, "eps": given["epsilon"], "num_groups": given["num_groups"]}
    return Output(apply("group_norm", given.take("x", layout), weights=weights, **settings), layout)


def _instance_norm(given: Given) -> Output:
    given.require(use_input_stats=True)
    layout, (weights, affine, bias) = channels_first(given["data_format"]), _affine(given)
    settings = {"affine": affine, "bias": bias, "eps": given["eps"]}
    return Output(apply("instance_norm", given.take("x", layout), weights=weights, **settings), layout)


def _rms_norm(given: Given) -> Expression:
    weight = given.take("weight")
    settings = {"normalized_shape": given["normalized_shape"], "elementwise_affine": weight is not None}
    return apply("rms_norm", given.take("x"), weights={"weight": weight}, eps=given["eps"], **settings)


KERNELS = {
    **reads("F.softmax F.log_softmax _C_ops.softmax _C_ops.log_softmax", _softmax, "x axis"),
    **reads("F.layer_norm", _layer_norm),
    **reads("F.batch_norm", _batch_norm),
    **reads("_C_ops.batch_norm", _batch_norm, _KERNEL_ARGUMENTS),
    **reads("F.group_norm", _group_norm),
    **reads("F.instance_norm", _instance_norm),
    **reads("F.rms_norm", _rms_norm, "x"),
    **reads("F.normalize", by_row("normalize")),
}
