"""Two optimizers. Each gives a parameter's new value, and replaces the arrays in its `state`."""

from collections.abc import Callable

import numpy as np

from .ops import Array


def sgd(
    parameter: Array,
    grad: Array,
    state: dict[str, Array],
    count: int,
    *,
    lr: float,
    weight_decay: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
) -> Array:
    direction = grad + weight_decay * parameter
    if momentum:
        velocity = direction if count == 1 else momentum * state["momentum_buffer"] + (1 - dampening) * direction
        state["momentum_buffer"] = velocity
        direction = direction + momentum * velocity if nesterov else velocity
    return parameter - lr * direction


def adam(
    parameter: Array,
    grad: Array,
    state: dict[str, Array],
    count: int,
    *,
    lr: float,
    weight_decay: float,
    betas: tuple[float, float],
    eps: float,
    amsgrad: bool,
    decoupled_weight_decay: bool,
) -> Array:
    if decoupled_weight_decay:
        parameter = parameter * (1 - lr * weight_decay)
    else:
        grad = grad + weight_decay * parameter
    first, second = betas
    average = state["exp_avg"] = first * state.get("exp_avg", 0) + (1 - first) * grad
    squares = state["exp_avg_sq"] = second * state.get("exp_avg_sq", 0) + (1 - second) * grad**2
    if amsgrad:
        squares = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0), squares)
    spread: Array = np.sqrt(squares / (1 - second**count)) + eps
    return parameter - lr / (1 - first**count) * average / spread


OPTIMIZERS: dict[str, Callable[..., Array]] = {"adam": adam, "sgd": sgd}
