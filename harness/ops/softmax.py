"""Softmax and its relatives."""

import random

from .arrays import Array, namespace
from .axes import axis_of, propose_dim
from .definition import Integer, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Proposal, Shape, Spec


class Normalized(Op):
    """An op on exponentials that are scaled to sum to 1 along an axis."""

    dim: Integer = -1

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        axis_of(self.dim, x)
        return x

    def shifted(self, x: Array) -> Array:
        return x - x.max(axis=self.dim, keepdims=True)

    def total(self, x: Array) -> Array:
        return x.sum(axis=self.dim, keepdims=True)

    def probabilities(self, x: Array) -> Array:
        powers = namespace(x).exp(self.shifted(x))
        return powers / self.total(powers)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dim": propose_dim(rng, len(shape))}) if shape else None


@variant("stops_at_minus_64", "a logit more than 64 below the largest is raised to 64 below it")
class _StopsAtMinus64(Normalized):
    def shifted(self, x: Array) -> Array:
        return namespace(x).maximum(super().shifted(x), -64)


@register
class Softmax(Normalized):
    """y = e^x / sum(e^x), along `dim`."""

    name = "softmax"

    def forward(self, call: Call, x: Array) -> Array:
        return self.probabilities(x)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": call.output * (grad - self.total(grad * call.output))}


@register
class Softmin(Normalized):
    """y = e^-x / sum(e^-x), along `dim`."""

    name = "softmin"

    def forward(self, call: Call, x: Array) -> Array:
        return self.probabilities(-x)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": call.output * (self.total(grad * call.output) - grad)}


@register
class LogSoftmax(Normalized):
    """y = x - ln(sum(e^x)), along `dim`."""

    name = "log_softmax"

    def forward(self, call: Call, x: Array) -> Array:
        xp = namespace(x)
        shifted = self.shifted(x)
        return shifted - xp.log(self.total(xp.exp(shifted)))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": grad - namespace(x).exp(call.output) * self.total(grad)}
