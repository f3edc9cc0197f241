"""The norms. Their backward kernels are given what the forward ones saved."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import asked, same, stand_in

_RUNNING = ("running_mean", "running_var")
_BATCH_NORMS = """_batch_norm_no_update _batch_norm_with_update _native_batch_norm_legit
_native_batch_norm_legit_no_training cudnn_batch_norm miopen_batch_norm native_batch_norm"""
_BACKWARD = "batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward native_batch_norm_backward"


def _affine(weight: Any, bias: Any) -> dict[str, Any]:
    """The catalogue has no bias without a weight."""
    return {"weight": np.ones_like(bias) if weight is None and bias is not None else weight, "bias": bias}


def _affine_for_backward(call: KernelCall, mask: Any) -> dict[str, Any]:
    bias = stand_in(call.results[2].shape, call.results[2]) if mask[2] else None
    return _affine(call["weight"], bias)


def _inverse_root(square: Expression, eps: float) -> Expression:
    return apply("reciprocal", apply("sqrt", apply("add", square, other=eps)))


def _statistics(
    x: Any, dim: list[int], eps: float, mean: Any, inverse: Any, is_coarse: bool = False
) -> Iterator[Claim]:
    shape = [size for axis, size in enumerate(x.shape) if axis not in dim]
    yield Claim(apply("mean", x, dim=dim), mean.reshape(shape), "its saved mean")
    inverted = _inverse_root(apply("var", x, correction=0, dim=dim), eps)
    yield Claim(inverted, inverse.reshape(shape), "its saved inverse deviation", rounds_inside=is_coarse)


def _last_axes(call: KernelCall) -> list[int]:
    rank = call["input"].ndim
    return list(range(rank - len(call["normalized_shape"]), rank))


def _layer_norm_of(call: KernelCall, **arguments: Any) -> Expression:
    weights = _affine(call["weight"], call["bias"])
    arguments |= {"elementwise_affine": weights["weight"] is not None, "bias": weights["bias"] is not None}
    return apply("layer_norm", call["input"], weights=weights, normalized_shape=call["normalized_shape"], **arguments)


def _layer_norm(call: KernelCall) -> Iterator[Claim]:
    yield Claim(_layer_norm_of(call, eps=call["eps"]), call.result)
    yield from _statistics(call["input"], _last_axes(call), call["eps"], *call.results[1:])


def _layer_norm_backward(call: KernelCall) -> Iterator[Claim]:
    gradients = asked((call["input"], call["weight"], call["bias"]), call.results, call["output_mask"])
    saved = {"mean": call["mean"], "inverse": call["rstd"]}
    # The gradients of float32 weights are added up in the input's dtype too.
    narrow = call["input"].dtype.name if call["input"].itemsize == 2 else None
    yield Claim(
        _layer_norm_of(call),
        upstream=call["grad_out"],
        gradients=gradients,
        saved=saved,
        stored_as=narrow,
        unbiased=call.results[:1] if call["output_mask"][0] else (),
    )


def _rms_norm_of(call: KernelCall, **arguments: Any) -> Expression:
    arguments |= {"normalized_shape": call["normalized_shape"], "elementwise_affine": call["weight"] is not None}
    return apply("rms_norm", call["input"], weights={"weight": call["weight"]}, **arguments)


def _rms_norm(call: KernelCall) -> Iterator[Claim]:
    x, (output, inverse) = call["input"], call.results
    eps = call.get("eps", float(np.finfo(np.float64 if x.itemsize == 8 else np.float32).eps))
    yield Claim(_rms_norm_of(call, eps=eps), output)
    squares = apply("mean", apply("square", x), dim=_last_axes(call))
    yield Claim(_inverse_root(squares, eps), inverse.reshape(x.shape[: _last_axes(call)[0]]), "its saved inverse root")


def _rms_norm_backward(call: KernelCall) -> Iterator[Claim]:
    gradients = asked((call["input"], call["weight"]), call.results, call["output_mask"])
    yield Claim(_rms_norm_of(call), upstream=call["grad_out"], gradients=gradients, saved={"inverse": call["rstd"]})


def _channel_norm(op: str, x: Any, weights: dict[str, Any], **arguments: Any) -> Expression:
    arguments |= {"affine": weights["weight"] is not None, "bias": weights["bias"] is not None}
    return apply(op, x, weights=weights, **arguments)


def _group_norm(call: KernelCall) -> Iterator[Claim]:
    x, groups, eps = call["input"], call["group"], call["eps"]
    weights = _affine(call["weight"], call["bias"])
    yield Claim(_channel_norm("group_norm", x, weights, num_groups=groups, eps=eps), call.result)
    yield from _statistics(x.reshape(len(x), groups, -1), [2], eps, *call.results[1:])


def _group_norm_backward(call: KernelCall) -> Iterator[Claim]:
    x, weights = call["input"], _affine_for_backward(call, call["output_mask"])
    yield Claim(
        _channel_norm("group_norm", x, weights, num_groups=call["group"]),
        upstream=call["grad_out"],
        gradients=asked((x, *weights.values()), call.results, call["output_mask"]),
        saved={"mean": call["mean"], "inverse": call["rstd"]},
    )


def _batch_norm(call: KernelCall) -> Iterator[Claim]:
    x, (output, mean, inverse) = call["input"], call.results[:3]
    is_training = call.get("training", call.name == "_batch_norm_with_update")
    eps, momentum = call.get("eps", call.get("epsilon")), call.get("momentum", call.get("exponential_average_factor"))
    running = {name: call[name] for name in _RUNNING if call.get(name) is not None}
    weights = _affine(call["weight"], call["bias"]) | running
    yield Claim(
        _channel_norm("batch_norm", x, weights, eps=eps, momentum=momentum, track_running_stats=bool(running)),
        output,
        buffers={name: call.written[name] for name in running if name in call.written},
        training=is_training,
    )
    if is_training:
        # The sum of squares is stored as the statistics are.
        yield from _statistics(x, [0, *range(2, x.ndim)], eps, mean, inverse, is_coarse=True)
    elif mean.size and mean.any():
        # In eval mode, CUDA hands the running statistics on, and other kernels give nothing or zeros.
        yield same(running["running_mean"].astype(mean.dtype), mean, "its saved mean")
        inverted = _inverse_root(apply("identity", running["running_var"]), eps)
        yield Claim(inverted, inverse, "its saved inverse deviation")


def _batch_norm_backward(call: KernelCall) -> Iterator[Claim]:
    x, mask = call["input"], call.get("output_mask", [True] * 3)
    is_training, affine = call.get("train", call.get("update", True)), _affine_for_backward(call, mask)
    running = {} if is_training else {name: call[name] for name in _RUNNING}
    arguments = {"eps": call.get("eps", call.get("epsilon")), "track_running_stats": not is_training}
    saved = {"mean": call["save_mean"], "inverse": call.get("save_invstd", call.get("save_var"))}
    yield Claim(
        _channel_norm("batch_norm", x, affine | running, **arguments),
        upstream=call.get("grad_out", call.get("grad_output")),
        gradients=asked((x, *affine.values()), call.results, mask),
        saved=saved if is_training else None,
        training=is_training,
    )


def _weight_norm_of(v: Any, g: Any, dim: int) -> tuple[Expression, Expression]:
    others = [axis for axis in range(v.ndim) if axis != dim % v.ndim]
    norms = apply("norm", v, dim=others, keepdim=True) if others else apply("abs", v)
    return apply("mul", v, apply("div", g, norms)), norms


def _weight_norm(call: KernelCall) -> Iterator[Claim]:
    weight, norms = _weight_norm_of(call["v"], call["g"], call["dim"])
    yield Claim(weight, call.result)
    yield Claim(norms, call.results[1], "its saved norms")


def _weight_norm_backward(call: KernelCall) -> Iterator[Claim]:
    v, g = call["saved_v"], call["saved_g"]
    yield Claim(_weight_norm_of(v, g, call["dim"])[0], upstream=call["grad_w"], gradients=asked((v, g), call.results))


KERNELS = {
    **kernels("native_layer_norm", _layer_norm),
    **kernels("native_layer_norm_backward", _layer_norm_backward),
    **kernels("_fused_rms_norm", _rms_norm),
    **kernels("_fused_rms_norm_backward", _rms_norm_backward),
    **kernels("native_group_norm", _group_norm),
    **kernels("native_group_norm_backward", _group_norm_backward),
    **kernels(_BATCH_NORMS, _batch_norm),
    **kernels(_BACKWARD, _batch_norm_backward),
    **kernels("_weight_norm_interface", _weight_norm),
    **kernels("_weight_norm_interface_backward", _weight_norm_backward),
}
