"""Scaling to unit length."""

import random
from typing import Annotated

from pydantic import Field

from .arrays import Array, namespace
from .definition import Integer, Positive, Real, variant
from .op import Call, Gradients, Op, register, require_float
from .overflow import p_norm
from .specs import Proposal, Shape, Spec, normal_axis, require


@register
class Normalize(Op):
    """y = x / max(norm, eps), where norm = sum(|x|^p)^(1/p) along `dim`."""

    name = "normalize"
    has_kinks = True
    p: Annotated[Real, Field(ge=1)] = 2.0
    dim: Integer = 1
    eps: Positive = 1e-12

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        require(x.shape, "needs an input with at least one axis, but was given a scalar")
        normal_axis(self.dim, len(x.shape))
        return x

    def norm(self, x: Array) -> Array:
        return p_norm(x, self.p, self.dim)

    def divisor(self, norm: Array) -> tuple[Array, Array]:
        """What x is divided by, and its slope against the norm."""
        return namespace(norm).maximum(norm, self.eps), norm >= self.eps

    def norm_gradient(self, x: Array, norm: Array) -> Array:
        xp = namespace(x)
        return xp.sign(x) * (abs(x) / xp.where(norm == 0, 1.0, norm)) ** (float(self.p) - 1)

    def forward(self, call: Call, x: Array) -> Array:
        call.saved = self.norm(x)
        return x / self.divisor(call.saved)[0]

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        divisor, slope = self.divisor(call.saved)
        along = (grad * (x / divisor)).sum(axis=self.dim, keepdims=True) * slope
        return {"x": (grad - along * self.norm_gradient(x, call.saved)) / divisor}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        arguments = {"p": rng.choice([1.0, 2.0, 2.0, 3.0]), "eps": rng.choice([1e-12, 1e-12, 1e-3, 0.7])}
        return Proposal({**arguments, "dim": rng.randrange(-len(shape), len(shape))})


@variant("epsilon_in_norm_gradient", "the norm's gradient divides by norm^(p-1) + eps")
class _EpsilonInGradient(Normalize):
    def norm_gradient(self, x: Array, norm: Array) -> Array:
        power = float(self.p) - 1
        return namespace(x).sign(x) * abs(x) ** power / (norm**power + self.eps)


@variant("epsilon_added", "epsilon is added to the norm, not a floor under it")
class _EpsilonAdded(Normalize):
    def divisor(self, norm: Array) -> tuple[Array, Array]:
        return norm + self.eps, 1.0


@variant("epsilon_inside_root", "epsilon is added inside the square root")
class _EpsilonInside(Normalize):
    def divisor(self, norm: Array) -> tuple[Array, Array]:
        root = namespace(norm).sqrt(norm * norm + self.eps)
        return root, norm / root
