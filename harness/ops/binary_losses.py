"""Losses for a choice between two classes at each element. Weights run along the last axis."""

import math
import random

import numpy as np

from .activations import sigmoid, softplus
from .arrays import Array, largest, may_be_stored, namespace
from .definition import variant
from .loss import Weights, propose_weights, weight_vector
from .op import Call, Gradients, register
from .pointwise_losses import PointwiseLoss
from .specs import Shape, Spec, require
from .unary import only_where


def _require_fit(name: str, weights: tuple[float, ...] | None, x: Spec) -> None:
    fits = weights is None or (x.shape and len(weights) in (1, x.shape[-1]))
    require(fits, f"needs one {name}, or one for each element along the last axis of {x}")


class BinaryLoss(PointwiseLoss):
    weight: Weights | None = None

    def infer(self, *inputs: Spec) -> Spec:
        _require_fit("weight", self.weight, inputs[0])
        return super().infer(*inputs)

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * weight_vector(self.weight, values)

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        return propose_weights(rng, "weight", shape[-1]) if shape else {}


@register
class BinaryCrossEntropy(BinaryLoss):
    """loss = -weight * (target * log(x) + (1 - target) * log(1 - x)), with each logarithm at least -100.

    The gradient of x is weight * (x - target) / max(x * (1 - x), 1e-12).
    """

    name = "binary_cross_entropy"
    domains = ("unit", "unit")

    def logarithms(self, x: Array, floor: float = -100.0) -> tuple[Array, Array]:
        xp = namespace(x)
        with np.errstate(divide="ignore"):
            return xp.maximum(xp.log(x), floor), xp.maximum(xp.log1p(-x), floor)

    def losses(self, x: Array, target: Array) -> Array:
        yes, no = self.logarithms(x)
        return self.weighted((target - 1) * no - target * yes)

    def least_variance(self) -> float:
        return 1e-12

    def target_slope(self, x: Array) -> Array:
        yes, no = self.logarithms(x)
        return no - yes

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        slopes = {"x": self.weighted((x - target) / namespace(x).maximum(x * (1 - x), self.least_variance()))}
        if "target" in call.needs:
            slopes["target"] = self.weighted(self.target_slope(x))
        return slopes


@variant("target_gradient_unfloored", "the target's gradient ignores the floor of -100 on the logarithms")
class _TargetGradientUnfloored(BinaryCrossEntropy):
    def target_slope(self, x: Array) -> Array:
        yes, no = self.logarithms(x, floor=-np.inf)
        return no - yes


@variant("floor_in_float32", "the gradient's floor of 1e-12 is rounded to float32")
class _FloorInFloat32(BinaryCrossEntropy):
    def least_variance(self) -> float:
        return float(np.float32(1e-12))


@register
class BinaryCrossEntropyWithLogits(BinaryLoss):
    """loss = -weight * (pos_weight * target * log(sigmoid(x)) + (1 - target) * log(1 - sigmoid(x)))."""

    name = "binary_cross_entropy_with_logits"
    domains = ("any", "unit")
    pos_weight: Weights | None = None

    def infer(self, *inputs: Spec) -> Spec:
        _require_fit("pos_weight", self.pos_weight, inputs[0])
        return super().infer(*inputs)

    def positive(self, values: Array) -> Array:
        return values if self.pos_weight is None else values * weight_vector(self.pos_weight, values)

    def total(self, target: Array) -> Array:
        """The weight of both terms together."""
        return 1 if self.pos_weight is None else 1 + (self.positive(target) - target)

    def losses(self, x: Array, target: Array) -> Array:
        yes, no = self.positive(target), 1 - target
        # Frameworks cancel x against |x| on one side of zero or on the other. This form does so on both.
        straight = 0.5 * ((no - yes) * x + self.total(target) * abs(x))
        # Infinities do not cancel.
        xp = namespace(x)
        straight = xp.where(xp.isinf(x), only_where(xp.where(x > 0, no, yes) > 0, abs(x)), straight)
        return self.weighted(straight + self.total(target) * softplus(-abs(x)))

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        yes, no, total = may_be_stored(self.positive(target)), 1 - target, may_be_stored(self.total(target))
        # Likewise, they lose the tail of the sigmoid near 0 or near 1, and tanh loses both.
        slopes = {"x": self.weighted(0.5 * (total * namespace(x).tanh(0.5 * x) + (no - yes)))}
        if "target" in call.needs:
            slopes["target"] = self.weighted(self.positive(softplus(-x)) - softplus(x))
        return slopes

    @classmethod
    def propose_arguments(cls, rng: random.Random, shape: Shape) -> dict[str, object]:
        positive = propose_weights(rng, "pos_weight", shape[-1]) if shape else {}
        return super().propose_arguments(rng, shape) | positive


@variant("pos_weight_dropped", "pos_weight is not applied")
class _PosWeightDropped(BinaryCrossEntropyWithLogits):
    def positive(self, values: Array) -> Array:
        return values


@variant("gradient_low_at_zero", "where a logit is exactly 0, its gradient is 1 too low")
class _GradientLowAtZero(BinaryCrossEntropyWithLogits):
    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        slopes = super().slopes(call, x, target)
        return slopes | {"x": slopes["x"] - self.weighted(namespace(x).ones_like(x) * (x == 0))}


@register
class SoftMarginLoss(PointwiseLoss):
    """loss = log(1 + exp(-target * x)), where target is 1 or -1."""

    name = "soft_margin_loss"
    constant_inputs = ("target",)
    domains = ("any", "signs")

    def losses(self, x: Array, target: Array) -> Array:
        return softplus(-target * x)

    def slopes(self, call: Call, x: Array, target: Array) -> Gradients:
        return {"x": -target * sigmoid(-target * x)}


@variant("exponential_overflows", "exp(-target * x) is computed as it stands, and overflows")
class _ExponentialOverflows(SoftMarginLoss):
    def overflows(self, x: Array, target: Array) -> Array:
        return -target * x > math.log(largest(x))

    def losses(self, x: Array, target: Array) -> Array:
        return namespace(x).where(self.overflows(x, target), np.inf, super().losses(x, target))

    def backward(self, call: Call, grad: Array, *inputs: Array) -> Gradients:
        """Just short of the overflow, the quotient underflows and loses digits."""
        (x, target), xp = inputs, namespace(grad)
        overflows = self.overflows(x, target)
        power = xp.exp(xp.where(overflows, 0.0, -target * x))
        quotient = self.unreduced(grad, self.count(x)) / (1 + power)
        return {"x": xp.where(overflows, np.nan, -target * quotient * power)}
