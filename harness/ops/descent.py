"""Gradient descent: weight decay, which every optimizer shares, and SGD with momentum."""

import random
from typing import Annotated, Self

from pydantic import Field, model_validator

from .arrays import Array, namespace
from .definition import Fraction, NonNegative, Real, variant
from .rule import Rule, State, register

Decay = Annotated[Real, Field(ge=0, lt=1)]
"""The share of a running average that one step keeps."""


class Descent(Rule):
    """A rule with weight decay: added to the gradient, or, where decoupled, taken from the parameter.

    `maximize` negates the gradient first. `foreach` chooses a framework's kernels, and changes no maths.
    """

    weight_decay: NonNegative = 0.0
    maximize: bool = False
    foreach: bool | None = None

    @property
    def decouples(self) -> bool:
        return False

    @property
    def roundings(self) -> int:
        # Decoupled decay multiplies the parameter by a factor that is itself rounded near 1.
        return 3 if self.decouples and self.weight_decay else 1

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        """The update, apart from weight decay."""
        raise NotImplementedError

    def penalty(self, parameter: Array) -> Array:
        return self.weight_decay * parameter

    def signed(self, grad: Array) -> Array:
        return -grad if self.maximize else grad

    def update(self, parameter: Array, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        grad = self.signed(grad)
        if not self.weight_decay:
            return self.descend(grad, state, step, lr)
        if not self.decouples:
            return self.descend(grad + self.penalty(parameter), state, step, lr)
        change, state = self.descend(grad, state, step, lr)
        return change + lr * self.penalty(parameter), state

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {"weight_decay": rng.choice([0.0, 0.0, 0.01, 0.2])}


class Fusable(Descent):
    """A rule of which `torch.optim` has a `fused` kernel. That changes no maths."""

    fused: bool | None = None

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        if self.fused and self.foreach:
            raise ValueError("fused and foreach cannot both be true")
        return self


@variant("maximize_ignored", "maximize is ignored, so the update descends")
class _MaximizeIgnored(Descent):
    def signed(self, grad: Array) -> Array:
        return grad


@variant("decay_decoupled", "weight decay is taken from the parameter, not added to the gradient")
class _DecayDecoupled(Descent):
    @property
    def decouples(self) -> bool:
        return True


@variant("decay_coupled", "weight decay is added to the gradient, not taken from the parameter")
class _DecayCoupled(Descent):
    @property
    def decouples(self) -> bool:
        return False


@variant("decay_dropped", "weight decay is not applied")
class _DecayDropped(Descent):
    def update(self, parameter: Array, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        return self.descend(self.signed(grad), state, step, lr)


@variant("decay_without_rate", "decoupled weight decay is not multiplied by the learning rate")
class _DecayWithoutRate(Descent):
    def update(self, parameter: Array, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        change, state = self.descend(self.signed(grad), state, step, lr)
        return change + self.penalty(parameter), state


@variant("decay_l1", "weight decay uses the sign of the parameter (L1), not its value (L2)")
class _DecayL1(Descent):
    def penalty(self, parameter: Array) -> Array:
        return self.weight_decay * namespace(parameter).sign(parameter)


@register
class Sgd(Fusable):
    """g = grad + weight_decay * p. Without momentum, p -= lr * g.

    With it, b = momentum * b + (1 - dampening) * g, except that b = g on the first step. Then p -= lr * b,
    or with `nesterov`, p -= lr * (g + momentum * b).
    """

    name = "sgd"
    momentum: NonNegative = 0.0
    dampening: Fraction = 0.0
    nesterov: bool = False

    @model_validator(mode="after")
    def _check_nesterov(self) -> Self:
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")
        return self

    @property
    def is_row_wise(self) -> bool:
        return not self.momentum and not self.weight_decay

    def initial_state(self) -> dict[str, float]:
        return {"momentum_buffer": 0.0} if self.momentum else {}

    def dampened(self, grad: Array, step: int) -> Array:
        return (1 - self.dampening) * grad if self.dampening and step > 1 else grad

    def direction(self, grad: Array, buffer: Array) -> Array:
        return grad + self.momentum * buffer if self.nesterov else buffer

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        if not self.momentum:
            return lr * grad, {}
        buffer = self.momentum * state["momentum_buffer"]
        buffer += self.dampened(grad, step)
        return lr * self.direction(grad, buffer), {"momentum_buffer": buffer}

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        momentum = {"momentum": rng.choice([0.5, 0.9])}
        choices = [{}, momentum, momentum, momentum | {"nesterov": True}, momentum | {"dampening": 0.3}]
        return super().propose(rng) | rng.choice(choices)


@variant("nesterov_swapped", "Nesterov momentum and plain momentum are swapped")
class _NesterovSwapped(Sgd):
    def direction(self, grad: Array, buffer: Array) -> Array:
        return buffer if self.nesterov else grad + self.momentum * buffer


@variant("first_step_dampened", "the first gradient is dampened too")
class _FirstStepDampened(Sgd):
    def dampened(self, grad: Array, step: int) -> Array:
        return (1 - self.dampening) * grad


@variant("momentum_averages", "momentum is a running average: the gradient is multiplied by 1 - momentum")
class _MomentumAverages(Sgd):
    def dampened(self, grad: Array, step: int) -> Array:
        return (1 - self.momentum) * grad


@variant("momentum_holds_rate", "the momentum buffer holds the learning rate, so a new rate takes effect late")
class _MomentumHoldsRate(Sgd):
    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        return super().descend(lr * grad, state, step, 1.0)
