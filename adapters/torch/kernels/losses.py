"""Losses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import LARGE, filled, gradient, own_arguments

_REDUCTIONS = ("none", "mean", "sum")
_POINTWISE = "binary_cross_entropy huber_loss mse_loss smooth_l1_loss soft_margin_loss"


def _picked(call: KernelCall, x: Any, target: Any, weight: Any, ignored: int) -> Expression:
    weight = None if weight is None else weight.astype(np.float64).tolist()
    return apply("nll_loss", x, target, weight=weight, ignore_index=ignored, reduction=_REDUCTIONS[call["reduction"]])


def _classes_used(call: KernelCall, *arrays: Any) -> list[Any]:
    """The arrays, the labels, the weights and the ignored label. Of a large vocabulary, only the classes in use."""
    x, target, weight, ignored = call["self"], call["target"], call["weight"], call["ignore_index"]
    if x.ndim != 2 or x.size <= LARGE:
        return [*arrays, target.reshape(()) if x.ndim == 1 else target, weight, ignored]
    with_gradient = [np.flatnonzero((each != 0).any(axis=0)) for each in arrays[1:]]
    classes = np.unique(np.concatenate([[0], target[target != ignored], *with_gradient]))
    labels = np.where(target == ignored, -1, np.searchsorted(classes, target))
    return [*(each[:, classes] for each in arrays), labels, None if weight is None else weight[classes], -1]


def _nll_loss(call: KernelCall) -> Iterator[Claim]:
    (output, total), (x, target, weight, ignored) = call.results, _classes_used(call, call["self"])
    yield Claim(_picked(call, x, target, weight, ignored), output)
    if not call["reduction"] and x.ndim > 1:
        yield filled(0, total, "its total weight")
        return
    counted = np.atleast_1d(target != ignored)
    weights = counted if weight is None else np.where(counted, weight[np.where(counted, target, 0)], 0)
    # As a loss, so that it may be added up as the loss is.
    expression = apply(
        "nll_loss", -weights.reshape(-1, 1).astype(total.dtype), np.zeros(counted.size, int), reduction="sum"
    )
    yield Claim(expression, total, "its total weight")


def _nll_loss_backward(call: KernelCall) -> Iterator[Claim]:
    x, got, *others = _classes_used(call, call["self"], call.result)
    yield gradient(_picked(call, x, *others), call["grad_output"], x, got)


def _pointwise_of(call: KernelCall, x: Any) -> Expression:
    """The catalogue's weights are a list for the last axis, and the kernels' any tensor."""
    op, reduction = call.name.removesuffix("_backward"), _REDUCTIONS[call["reduction"]]
    target, weight, positive = call["target"].astype(x.dtype, copy=False), call.get("weight"), call.get("pos_weight")
    arguments = {name: value for name, value in own_arguments(call, op).items() if name in ("beta", "delta")}
    if weight is None and positive is None:
        return apply(op, x, target, reduction=reduction, **arguments)
    if positive is None:
        losses = apply(op, x, target, reduction="none")
    else:
        hits = apply("mul", apply("mul", target, positive), apply("logsigmoid", x))
        misses = apply("mul", apply("sub", target, other=1), apply("logsigmoid", apply("neg", x)))
        losses = apply("sub", misses, hits)
    losses = losses if weight is None else apply("mul", losses, weight)
    return losses if reduction == "none" else apply(reduction, losses)


def _pointwise(call: KernelCall) -> Iterator[Claim]:
    x = call["self"]
    x = x.astype(call.result.dtype) if x.itemsize < call.result.itemsize else x
    yield Claim(_pointwise_of(call, x), call.result, rounds_inside=True)


def _pointwise_backward(call: KernelCall) -> Iterator[Claim]:
    x = call["self"].astype(call.result.dtype, copy=False)
    yield Claim(_pointwise_of(call, x), upstream=call["grad_output"], gradients=[(x, call.result)], rounds_inside=True)


KERNELS = {
    **kernels("nll_loss2d_forward nll_loss_forward", _nll_loss),
    **kernels("nll_loss2d_backward nll_loss_backward", _nll_loss_backward),
    **kernels(f"{_POINTWISE} binary_cross_entropy_with_logits", _pointwise),
    **kernels(" ".join(f"{name}_backward" for name in _POINTWISE.split()), _pointwise_backward),
}
