"""Losses that compare each element with a target of the same shape."""

import random
from typing import ClassVar, Literal

import numpy as np

from .arrays import Array, namespace
from .definition import NonNegative, Positive, Real, variant
from .loss import Loss
from .op import Call, Gradients, register, require_float
from .specs import Domain, Draw, Proposal, Shape, Spec, require
from .unary import only_where


class PointwiseLoss(Loss):
    domains: ClassVar[tuple[Domain, ...]] = ("any", "any")
    """Where each input's values must lie."""

    def infer(self, *inputs: Spec) -> Spec:
        require_float(*inputs)
        same = all(spec.shape == inputs[0].shape for spec in inputs)
        require(same, f"needs inputs of one shape, but was given {' and '.join(map(str, inputs))}")
        return self.reduced_spec(inputs[0].shape, inputs[0].dtype)

    def losses(self, *inputs: Array, **unused: Array) -> Array:
        raise NotImplementedError

    def slopes(self, *call_and_inputs: Array, **unused: Array) -> Gradients:
        """`slopes(call, *inputs)` gives the derivative of each element's loss by each input."""
        raise NotImplementedError

    def count(self, x: Array) -> int:
        return int(x.size)

    def forward(self, call: Call, *inputs: Array) -> Array:
        return self.reduced(self.losses(*inputs), self.count(inputs[0]))

    def backward(self, call: Call, grad: Array, *inputs: Array) -> Gradients:
        scale = self.unreduced(grad, self.count(inputs[0]))
        return {name: scale * slope for name, slope in self.slopes(call, *inputs).items() if name in call.needs}

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return {}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        others = tuple(Draw(shape, domain=domain) for domain in cls.domains[1:])
        return Proposal(cls.propose_reduction(rng) | cls.propose_arguments(rng, shape), others, cls.domains[0])


@variant("mean_over_batch", "the mean divides by the batch size, not by the number of elements")
class _MeanOverBatch(PointwiseLoss):
    def count(self, x: Array) -> int:
        return len(x) if x.ndim else 1


class DifferenceLoss(PointwiseLoss):
    """A function of d = x - target."""

    def penalty(self, difference: Array) -> Array:
        raise NotImplementedError

    def slope(self, difference: Array) -> Array:
        raise NotImplementedError

    def losses(self, x: Array, target: Array) -> Array:
        return self.penalty(x - target)

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        slope = self.slope(x - target)
        return {"x": slope, "target": -slope} if "target" in call.needs else {"x": slope}


@register
class MseLoss(DifferenceLoss):
    """loss = (x - target)^2."""

    name = "mse_loss"

    def penalty(self, difference: Array) -> Array:
        return difference * difference

    def slope(self, difference: Array) -> Array:
        return 2 * difference


@register
class L1Loss(DifferenceLoss):
    """loss = |x - target|."""

    name = "l1_loss"
    has_kinks = True

    def penalty(self, difference: Array) -> Array:
        return abs(difference)

    def slope(self, difference: Array) -> Array:
        return namespace(difference).sign(difference)


def _huber(difference: Array, delta: float) -> Array:
    size = abs(difference)
    inner = namespace(size).minimum(size, delta)
    return inner * (size - 0.5 * inner)


@register
class HuberLoss(DifferenceLoss):
    """With d = x - target: loss = d^2 / 2 where |d| < delta, and delta * (|d| - delta / 2) elsewhere."""

    name = "huber_loss"
    delta: Positive = 1.0

    def penalty(self, difference: Array) -> Array:
        return _huber(difference, self.delta)

    def slope(self, difference: Array) -> Array:
        return difference.clip(-self.delta, self.delta)

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return {"delta": rng.choice([1.0, 0.3, 2.5])}


@register
class SmoothL1Loss(L1Loss):
    """With d = x - target: loss = d^2 / (2 * beta) where |d| < beta, and |d| - beta / 2 elsewhere."""

    name = "smooth_l1_loss"
    beta: NonNegative = 1.0

    def penalty(self, difference: Array) -> Array:
        return _huber(difference, self.beta) / self.beta if self.beta else super().penalty(difference)

    def slope(self, difference: Array) -> Array:
        return difference.clip(-self.beta, self.beta) / self.beta if self.beta else super().slope(difference)

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return {"beta": rng.choice([1.0, 1.0, 0.3, 0.3, 2.5, 2.5, 0.0])}


@variant("huber_scaling", "the loss is Huber's, which is beta times smooth L1")
class _HuberScaling(SmoothL1Loss):
    def penalty(self, difference: Array) -> Array:
        return _huber(difference, self.beta)

    def slope(self, difference: Array) -> Array:
        return difference.clip(-self.beta, self.beta)


@register
class KlDiv(PointwiseLoss):
    """loss = target * (log(target) - x), and 0 where target is 0. x holds log-probabilities.

    With `log_target`, so does target: loss = exp(target) * (target - x). `batchmean` divides the sum by the
    size of the first axis.
    """

    name = "kl_div"
    reduction: Literal["mean", "batchmean", "sum", "none"] = "mean"  # type: ignore[assignment]
    log_target: bool = False

    def count(self, x: Array) -> int:
        return len(x) if self.reduction == "batchmean" and x.ndim else super().count(x)

    def probabilities(self, target: Array) -> Array:
        return namespace(target).exp(target) if self.log_target else target

    def logarithms(self, target: Array) -> Array:
        xp = namespace(target)
        with np.errstate(invalid="ignore"):
            return target if self.log_target else xp.log(xp.where(target == 0, 1.0, target))

    def losses(self, x: Array, target: Array) -> Array:
        return self.probabilities(target) * (self.logarithms(target) - x)

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        xp, p = namespace(x), self.probabilities(target)
        slopes = {"x": -p}
        if "target" in call.needs:
            gap = self.logarithms(target) - x
            # There is no finite derivative at a probability of 0.
            slopes["target"] = p * gap + p if self.log_target else xp.where(p == 0, xp.nan, gap + 1)
        return slopes

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        log_target = rng.random() < 0.3
        arguments = {"reduction": rng.choice(["batchmean", "mean", "sum", "none"]), "log_target": log_target}
        return Proposal(arguments, (Draw(shape, domain="log_probabilities" if log_target else "probabilities"),))


@variant("negative_target_is_zero", "a negative target counts as 0, and does not make the loss NaN")
class _NegativeTargetIsZero(KlDiv):
    def probabilities(self, target: Array) -> Array:
        return namespace(target).maximum(super().probabilities(target), 0.0)

    def logarithms(self, target: Array) -> Array:
        return super().logarithms(target if self.log_target else self.probabilities(target))


@register
class MarginRankingLoss(PointwiseLoss):
    """loss = max(0, margin - target * (x1 - x2)), where target is 1 or -1."""

    name = "margin_ranking_loss"
    inputs = ("x1", "x2", "target")
    constant_inputs = ("target",)
    domains = ("any", "any", "signs")
    has_kinks = True
    margin: Real = 0.0

    def losses(self, x1: Array, x2: Array, target: Array) -> Array:
        return namespace(x1).maximum(self.margin - target * (x1 - x2), 0.0)

    def slopes(self, call: Call, x1: Array, x2: Array, target: Array) -> Gradients:
        slope = target * (self.margin - target * (x1 - x2) >= 0)
        return {"x1": -slope, "x2": slope}

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return {"margin": rng.choice([0.0, 0.3, 1.0])}


@variant("scalar_becomes_vector", "the unreduced loss of scalars has the shape [1]")
class _ScalarBecomesVector(PointwiseLoss):
    def forward(self, call: Call, *inputs: Array) -> Array:
        loss = super().forward(call, *inputs)
        return loss.reshape(1) if self.reduction == "none" and not loss.ndim else loss

    def backward(self, call: Call, grad: Array, *inputs: Array) -> Gradients:
        return super().backward(call, grad if inputs[0].ndim else grad.reshape(()), *inputs)


@register
class HingeEmbeddingLoss(PointwiseLoss):
    """loss = x where target is 1, and max(0, margin - x) where it is -1."""

    name = "hinge_embedding_loss"
    constant_inputs = ("target",)
    domains = ("any", "signs")
    has_kinks = True
    margin: Real = 1.0

    def losses(self, x: Array, target: Array) -> Array:
        return only_where(target != -1, x) + only_where(target != 1, namespace(x).maximum(self.margin - x, 0.0))

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        ones = namespace(x).ones_like(x)
        return {"x": ones * (target != -1) - ones * ((target != 1) & (x <= self.margin))}

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return {"margin": rng.choice([1.0, 0.3, 2.0])}
