"""Softmax and the norms. Their backward kernels are given what the forward ones saved."""

from collections.abc import Iterator
from typing import Any

from harness.adapter.calls import Claim, KernelCall, apply, binary, kernels


def _rows(dim: int, *arrays: Any) -> tuple[list[Any], int, list[tuple[Any, int]]]:
    """Along the last axis they are rows, which can be judged apart."""
    if dim not in (-1, arrays[0].ndim - 1):
        return list(arrays), dim, []
    rows = [each.reshape(-1, each.shape[-1] if each.ndim else 1) for each in arrays]
    return rows, -1, [(each, 0) for each in rows]


def _softmax(call: KernelCall) -> Iterator[Claim]:
    (x, got), dim, cut = _rows(call["dim"], call["self"], call.result)
    yield Claim(apply(call.name.lstrip("_"), x, dim=dim), got, cut=cut)


def _softmax_backward(call: KernelCall) -> Iterator[Claim]:
    (output, grad, got), dim, cut = _rows(call["dim"], call["output"], call["grad_output"], call.result)
    x = output.astype(got.dtype, copy=False)
    expression = apply(call.name.lstrip("_").removesuffix("_backward_data"), x, dim=dim)
    cut += [(x, 0)] * bool(cut)
    yield Claim(expression, upstream=grad, gradients=[(x, got)], saved={"output": output}, cut=cut)


def _layer_norm_of(call: KernelCall, **arguments: Any) -> Any:
    weights = {name: call[name] for name in ("weight", "bias")}
    if weights["weight"] is None and weights["bias"] is not None:
        weights["weight"] = weights["bias"] * 0 + 1
    return apply(
        "layer_norm",
        call["input"],
        weights=weights,
        normalized_shape=call["normalized_shape"],
        elementwise_affine=weights["weight"] is not None,
        bias=weights["bias"] is not None,
        **arguments,
    )


def _layer_norm(call: KernelCall) -> Iterator[Claim]:
    (output, mean, inverse), x = call.results, call["input"]
    yield Claim(_layer_norm_of(call, eps=call["eps"]), output)
    over: dict[str, Any] = {"dim": list(range(x.ndim - len(call["normalized_shape"]), x.ndim)), "keepdim": True}
    yield Claim(apply("mean", x, **over), mean, "its saved mean")
    variance = apply("var", x, correction=0, **over)
    yield Claim(apply("rsqrt", binary("add", variance, call["eps"])), inverse, "its saved inverse deviation")


def _layer_norm_backward(call: KernelCall) -> Iterator[Claim]:
    operands, saved = (call["input"], call["weight"], call["bias"]), {"mean": call["mean"], "inverse": call["rstd"]}
    asked = zip(operands, call.results, call["output_mask"], strict=True)
    gradients = [(operand, got) for operand, got, is_asked in asked if is_asked and operand is not None]
    yield Claim(_layer_norm_of(call), upstream=call["grad_out"], gradients=gradients, saved=saved)


KERNELS = {
    **kernels("_log_softmax _softmax", _softmax),
    **kernels("_log_softmax_backward_data _softmax_backward_data", _softmax_backward),
    **kernels("native_layer_norm", _layer_norm),
    **kernels("native_layer_norm_backward", _layer_norm_backward),
}
