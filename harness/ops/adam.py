"""Adam and its relatives. `t` counts a parameter's updates from 1."""

import functools
import random

import numpy as np

from .adaptive import RootScaled, averaged
from .arrays import Array, namespace
from .definition import NonNegative, variant
from .descent import Decay, Fusable
from .rule import State, register


class Moments(RootScaled):
    """A rule that keeps running averages from zero, and corrects their bias."""

    betas: tuple[Decay, Decay] = (0.9, 0.999)

    def initial_state(self) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0}

    def moments(self, grad: Array, state: State) -> State:
        return {
            "exp_avg": averaged(state["exp_avg"], grad, self.betas[0]),
            "exp_avg_sq": averaged(state["exp_avg_sq"], grad * grad, self.betas[1]),
        }

    def corrections(self, step: int) -> tuple[float, float]:
        """What the two averages are divided by."""
        return 1 - self.betas[0] ** step, 1 - self.betas[1] ** step

    def corrected_root(self, squares: Array, correction: float) -> Array:
        return self.root(squares / correction)

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {"betas": rng.choice([(0.9, 0.999), (0.5, 0.9), (0.8, 0.95)])}


@variant("step_count_ahead", "the step count is one ahead")
class _StepCountAhead(Moments):
    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        return super().descend(grad, state, step + 1, lr)


@variant("step_count_behind", "the step count is one behind")
class _StepCountBehind(Moments):
    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        return super().descend(grad, state, max(step - 1, 1), lr)


@variant("step_count_restarted", "the step count is back at 1, though the averages were kept")
class _StepCountRestarted(Moments):
    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        return super().descend(grad, state, 1, lr)


@variant("no_bias_correction", "the averages are not corrected for their bias")
class _NoBiasCorrection(Moments):
    def corrections(self, step: int) -> tuple[float, float]:
        return 1.0, 1.0


@variant("first_moment_uncorrected", "the average of the gradient is not corrected for its bias")
class _FirstMomentUncorrected(Moments):
    def corrections(self, step: int) -> tuple[float, float]:
        return 1.0, super().corrections(step)[1]


@variant("second_moment_uncorrected", "the average of the squares is not corrected for its bias")
class _SecondMomentUncorrected(Moments):
    def corrections(self, step: int) -> tuple[float, float]:
        return super().corrections(step)[0], 1.0


@variant("epsilon_before_correction", "epsilon is added before the bias correction, not after it")
class _EpsilonBeforeCorrection(Moments):
    def corrected_root(self, squares: Array, correction: float) -> Array:
        return self.root(squares) / correction**0.5


class EitherDecay(Moments):
    """A rule whose weight decay is decoupled on request."""

    decoupled_weight_decay: bool = False

    @property
    def decouples(self) -> bool:
        return self.decoupled_weight_decay

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {"decoupled_weight_decay": rng.random() < 0.2}


class AdamSteps(Moments, Fusable):
    """What Adam and AdamW share: all but their weight decay."""

    amsgrad: bool = False

    def initial_state(self) -> dict[str, float]:
        return super().initial_state() | ({"max_exp_avg_sq": 0.0} if self.amsgrad else {})

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        new = self.moments(grad, state)
        squares = new["exp_avg_sq"]
        if self.amsgrad:
            new["max_exp_avg_sq"] = squares = namespace(grad).maximum(state["max_exp_avg_sq"], squares)
        first, second = self.corrections(step)
        change = new["exp_avg"] / self.corrected_root(squares, second)
        change *= lr / first
        return change, new

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {"amsgrad": rng.random() < 0.3}


@register
class Adam(AdamSteps, EitherDecay):
    """g = grad + weight_decay * p; m = b1 * m + (1 - b1) * g; v = b2 * v + (1 - b2) * g^2.

    p -= lr * m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + eps). With `amsgrad`, the largest v so far stands in
    for v in this last line. With `decoupled_weight_decay`, it is AdamW.
    """

    name = "adam"


@register
class AdamW(AdamSteps):
    """p -= lr * weight_decay * p, then Adam's step on the gradient alone."""

    name = "adamw"
    weight_decay: NonNegative = 1e-2

    @property
    def decouples(self) -> bool:
        return True


@register
class Adamax(Moments):
    """g = grad + weight_decay * p; m = b1 * m + (1 - b1) * g; u = max(b2 * u, |g| + eps).

    p -= lr * m / (1 - b1^t) / u.
    """

    name = "adamax"
    lr: NonNegative = 2e-3

    def initial_state(self) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_inf": 0.0}

    def peak(self, decayed: Array, magnitude: Array) -> Array:
        return namespace(decayed).maximum(decayed, magnitude + self.eps)

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        mean = averaged(state["exp_avg"], grad, self.betas[0])
        peak = self.peak(self.betas[1] * state["exp_inf"], abs(grad))
        return lr / self.corrections(step)[0] * mean / peak, {"exp_avg": mean, "exp_inf": peak}


@variant("epsilon_on_decayed_peak", "epsilon is added to the decayed maximum, not to the new gradient")
class _EpsilonOnDecayedPeak(Adamax):
    def peak(self, decayed: Array, magnitude: Array) -> Array:
        return namespace(decayed).maximum(decayed + self.eps, magnitude)


@functools.lru_cache(maxsize=8)
def _warm_up_product(momentum_decay: float, step: int) -> float:
    """The product of mu(i) / b1 up to this step. It is the same for every parameter."""
    return float(np.prod(1 - 0.5 * 0.96 ** (np.arange(1, step + 1) * momentum_decay)))


@register
class NAdam(EitherDecay):
    """Adam's g, m and v, with mu(t) = b1 * (1 - 0.96^(t * momentum_decay) / 2), P(t) = mu(1) ... mu(t).

    p -= lr * (mu(t + 1) * m / (1 - P(t + 1)) + (1 - mu(t)) * g / (1 - P(t))) / (sqrt(v / (1 - b2^t)) + eps).
    """

    name = "nadam"
    lr: NonNegative = 2e-3
    momentum_decay: NonNegative = 4e-3

    @property
    def roundings(self) -> int:
        # The two terms may be subtracted one after the other.
        return super().roundings + 1

    def mu(self, step: int) -> float:
        return self.betas[0] * (1 - 0.5 * 0.96 ** (step * self.momentum_decay))  # type: ignore[no-any-return]

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        new = self.moments(grad, state)
        now, following = self.mu(step), self.mu(step + 1)
        product = self.betas[0] ** step * _warm_up_product(float(self.momentum_decay), step)
        change = lr * following / (1 - product * following) * new["exp_avg"]
        change += lr * (1 - now) / (1 - product) * grad
        change /= self.corrected_root(new["exp_avg_sq"], self.corrections(step)[1])
        return change, new

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return super().propose(rng) | {"momentum_decay": rng.choice([4e-3, 0.5])}


@register
class RAdam(EitherDecay):
    """Adam's g, m and v, with R = 2 / (1 - b2) - 1 and r = R - 2 * t * b2^t / (1 - b2^t).

    While r <= 5, p -= lr * m / (1 - b1^t). After that, this step is multiplied by
    sqrt((r - 4) * (r - 2) * R / ((R - 4) * (R - 2) * r)) * sqrt(1 - b2^t) / (sqrt(v) + eps).
    """

    name = "radam"

    def is_rectified(self, length: float) -> bool:
        return bool(length > 5)

    def descend(self, grad: Array, state: State, step: int, lr: float) -> tuple[Array, State]:
        new = self.moments(grad, state)
        first, second = self.corrections(step)
        decayed = self.betas[1] ** step
        limit = 2 / (1 - self.betas[1]) - 1
        length = limit - 2 * step * decayed / (1 - decayed)
        if not self.is_rectified(length):
            return lr / first * new["exp_avg"], new
        variance = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return lr / first * (variance * second) ** 0.5 * new["exp_avg"] / self.root(new["exp_avg_sq"]), new


@variant("rectified_early", "the adaptive step starts once r exceeds 4, not 5")
class _RectifiedEarly(RAdam):
    def is_rectified(self, length: float) -> bool:
        return bool(length > 4)
