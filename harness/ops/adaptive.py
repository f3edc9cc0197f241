"""Optimizers that divide the gradient by a root of its past squares: Adagrad, RMSProp and Adadelta."""

import random

from .arrays import Array, namespace
from .definition import NonNegative, Positive, variant
from .descent import Decay, Descent, Fusable
from .rule import State, register


def averaged(average: Array, new: Array, decay: float) -> Array:
    """A running average, one step on."""
    average = decay * average
    average += (1 - decay) * new
    return average


class RootScaled(Descent):
    """A rule that divides by sqrt(squares) + eps."""

    eps: NonNegative = 1e-8

    def root(self, squares: Array) -> Array:
        root = namespace(squares).sqrt(squares)
        root += self.eps
        return root

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | rng.choice([{}, {"eps": 1e-6}, {"eps": 1e-3}])


@variant("epsilon_inside_root", "epsilon is added inside the square root")
class _EpsilonInsideRoot(RootScaled):
    def root(self, squares: Array) -> Array:
        return namespace(squares).sqrt(squares + self.eps)


@register
class Adagrad(RootScaled, Fusable):
    """g = grad + weight_decay * p; s += g^2; p -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)."""

    name = "adagrad"
    lr: NonNegative = 1e-2
    lr_decay: NonNegative = 0.0
    initial_accumulator_value: NonNegative = 0.0
    eps: NonNegative = 1e-10

    @property
    def is_row_wise(self) -> bool:
        return not self.weight_decay

    def initial_state(self) -> dict[str, float]:
        return {"sum": float(self.initial_accumulator_value)}

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        squares = state["sum"] + grad * grad
        if self.lr_decay:
            lr = lr / (1 + (step - 1) * self.lr_decay)
        return lr * grad / self.root(squares), {"sum": squares}

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {
            "lr_decay": rng.choice([0.0, 0.0, 0.0, 0.1]),
            "initial_accumulator_value": rng.choice([0.0, 0.1]),
        }


@register
class RmsProp(RootScaled):
    """g = grad + weight_decay * p; v = alpha * v + (1 - alpha) * g^2; d = g / (sqrt(v) + eps).

    With `centered`, m = alpha * m + (1 - alpha) * g, and the root is of v - m^2.
    Then b = momentum * b + d, and p -= lr * b.
    """

    name = "rmsprop"
    lr: NonNegative = 1e-2
    alpha: Decay = 0.99
    momentum: NonNegative = 0.0
    centered: bool = False

    def initial_state(self) -> dict[str, float]:
        kept = {"square_avg": True, "momentum_buffer": self.momentum, "grad_avg": self.centered}
        return {name: 0.0 for name, is_kept in kept.items() if is_kept}

    def with_momentum(self, direction: Array, state: State, lr: float) -> tuple[Array, State]:
        buffer = self.momentum * state["momentum_buffer"] + direction
        return lr * buffer, {"momentum_buffer": buffer}

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        squares = averaged(state["square_avg"], grad * grad, self.alpha)
        new = {"square_avg": squares}
        if self.centered:
            new["grad_avg"] = mean = averaged(state["grad_avg"], grad, self.alpha)
            squares = squares - mean * mean
        direction = grad / self.root(squares)
        if not self.momentum:
            return lr * direction, new
        change, momenta = self.with_momentum(direction, state, lr)
        return change, new | momenta

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {
            "alpha": rng.choice([0.99, 0.9]),
            "momentum": rng.choice([0.0, 0.8]),
            "centered": rng.random() < 0.4,
        }


@variant("momentum_holds_rate", "the momentum buffer holds the learning rate, so a new rate takes effect late")
class _MomentumHoldsRate(RmsProp):
    # Such a buffer is another quantity, which agrees for as long as the rate does. So it has another name.
    def initial_state(self) -> dict[str, float]:
        return super().initial_state() | ({"rated_momentum": 0.0} if self.momentum else {})

    def with_momentum(self, direction: Array, state: State, lr: float) -> tuple[Array, State]:
        change = self.momentum * state["rated_momentum"] + lr * direction
        return change, super().with_momentum(direction, state, lr)[1] | {"rated_momentum": change}


@register
class Adadelta(Descent):
    """g = grad + weight_decay * p; v = rho * v + (1 - rho) * g^2; d = g * sqrt(u + eps) / sqrt(v + eps).

    Then u = rho * u + (1 - rho) * d^2, and p -= lr * d.
    """

    name = "adadelta"
    lr: NonNegative = 1.0
    rho: Decay = 0.9
    eps: Positive = 1e-6

    def initial_state(self) -> dict[str, float]:
        return {"square_avg": 0.0, "acc_delta": 0.0}

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        xp = namespace(grad)
        squares = averaged(state["square_avg"], grad * grad, self.rho)
        delta = xp.sqrt(state["acc_delta"] + self.eps) / xp.sqrt(squares + self.eps) * grad
        deltas = averaged(state["acc_delta"], delta * delta, self.rho)
        return lr * delta, {"square_avg": squares, "acc_delta": deltas}

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {
            "lr": rng.choice([1.0, 0.3]),
            "rho": rng.choice([0.9, 0.7]),
            "eps": rng.choice([1e-6, 1e-3]),
        }
