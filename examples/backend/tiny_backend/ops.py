"""Ten ops. Each gives its output, and a function from the output's gradient to those of its operands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Applied: TypeAlias = tuple[Array, Callable[[Array], Sequence[Array | None]]]
Axes: TypeAlias = int | tuple[int, ...] | None


def linear(x: Array, weight: Array, offset: Array | None = None, *, out_features: int, bias: bool) -> Applied:
    def backward(grad: Array) -> list[Array]:
        leading = list(range(x.ndim - 1))
        gradients = [np.dot(grad, weight), np.tensordot(grad, x, (leading, leading))]
        return [*gradients, grad.sum(tuple(leading))] if bias else gradients

    product = np.inner(x, weight)
    return product if offset is None else product + offset, backward


def relu(x: Array) -> Applied:
    return np.maximum(x, 0), lambda grad: [np.where(x > 0, grad, 0)]


def tanh(x: Array) -> Applied:
    y = np.tanh(x)
    return y, lambda grad: [grad * (1 - y * y)]


def sigmoid(x: Array) -> Applied:
    small = np.exp(-np.abs(x))
    y = np.where(x < 0, small, 1) / (1 + small)
    return y, lambda grad: [grad * y * (1 - y)]


def softmax(x: Array, *, dim: int) -> Applied:
    axis = dim if x.ndim else None
    powers = np.exp(x - x.max(axis, keepdims=True))
    y = powers / powers.sum(axis, keepdims=True)
    return y, lambda grad: [y * (grad - (grad * y).sum(axis, keepdims=True))]


def add(x: Array, second: Array | None = None, *, other: float | None, alpha: float) -> Applied:
    if second is None:
        assert other is not None
        return x + alpha * other, lambda grad: [grad]
    return x + alpha * second, lambda grad: [_summed_to(grad, x), _summed_to(alpha * grad, second)]


def total(x: Array, *, dim: Axes, keepdim: bool) -> Applied:
    axes = dim if x.ndim else None
    kept = np.sum(x, axes, keepdims=True)
    return kept if keepdim else kept.squeeze(axes), lambda grad: [np.broadcast_to(grad.reshape(kept.shape), x.shape)]


def mean(x: Array, *, dim: Axes, keepdim: bool) -> Applied:
    sums, spread = total(x, dim=dim, keepdim=keepdim)
    count = x.size // sums.size
    return sums / count, lambda grad: spread(grad / count)


def mse_loss(x: Array, target: Array, *, reduction: str) -> Applied:
    error = x - target
    divisor = error.size if reduction == "mean" else 1

    def backward(grad: Array) -> list[Array]:
        slope = 2 * error * grad / divisor
        return [_summed_to(slope, x), _summed_to(-slope, target)]

    return error**2 if reduction == "none" else np.sum(error**2) / divisor, backward


def cross_entropy(
    x: Array,
    target: Array,
    *,
    reduction: str,
    weight: Sequence[float] | None,
    ignore_index: int,
    label_smoothing: float,
) -> Applied:
    axis = min(1, x.ndim - 1)
    logits = np.moveaxis(x, axis, -1)
    classes, is_soft = logits.shape[-1], target.dtype.kind == "f"
    weights = np.asarray(weight or [1] * classes, x.dtype)
    shifted = logits - logits.max(-1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    if is_soft:
        wanted, counted = np.moveaxis(target, axis, -1), np.True_
        divisor = x.dtype.type(x.size // classes)
    else:
        counted = (target != ignore_index)[..., None]
        wanted = ((target[..., None] == np.arange(classes)) & counted).astype(x.dtype)
        divisor = np.sum(wanted * weights)
    shares = weights * counted * ((1 - label_smoothing) * wanted + label_smoothing / classes)
    # A class with no share may be masked with minus infinity, and must not give NaN.
    losses = -np.where(shares == 0, 0, shares * logs).sum(-1)
    divisor = divisor if reduction == "mean" else 1

    def backward(grad: Array) -> list[Array | None]:
        scale = np.where(counted, np.expand_dims(grad / divisor, -1), 0)
        to_logits = scale * (np.exp(logs) * shares.sum(-1, keepdims=True) - shares)
        to_target = -scale * weights * (1 - label_smoothing) * logs
        return [np.moveaxis(to_logits, -1, axis), np.moveaxis(to_target, -1, axis) if is_soft else None]

    return losses if reduction == "none" else losses.sum() / divisor, backward


def _summed_to(grad: Array, operand: Array) -> Array:
    """Undo broadcasting."""
    padded = (1,) * (grad.ndim - operand.ndim) + operand.shape
    stretched = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.reshape(grad.sum(stretched), operand.shape)


OPS: dict[str, Callable[..., Applied]] = {
    "add": add,
    "cross_entropy": cross_entropy,
    "linear": linear,
    "mean": mean,
    "mse_loss": mse_loss,
    "relu": relu,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "sum": total,
    "tanh": tanh,
}
