"""How near two vectors are."""

import math
import random
from typing import Annotated

from pydantic import Field

from .arrays import Array, namespace, unbroadcast
from .broadcasting import broadcast
from .definition import Integer, NonNegative, Positive, Real, variant
from .op import Call, Gradients, Op, register, require_float
from .overflow import p_norm, without_overflow
from .specs import Draw, Proposal, Shape, Spec, normal_axis, require


class Distance(Op):
    inputs = ("x1", "x2")

    def common_shape(self, x1: Spec, x2: Spec) -> Shape:
        require_float(x1, x2)
        require(x1.shape and x2.shape, "needs inputs with at least one axis, but was given a scalar")
        return broadcast(x1.shape, x2.shape)

    def working_elements(self, x1: Spec, x2: Spec) -> int:
        return 2 * math.prod(self.common_shape(x1, x2)) - x1.size - x2.size

    @classmethod
    def propose_other(cls, rng: random.Random, shape: Shape) -> tuple[Draw]:
        return (Draw((1, *shape[1:]) if len(shape) > 1 and rng.random() < 0.2 else shape),)


@register
class CosineSimilarity(Distance):
    """y = sum(x1 * x2) / (max(|x1|, eps) * max(|x2|, eps)) along `dim`, after broadcasting."""

    name = "cosine_similarity"
    dim: Integer = 1
    eps: Positive = 1e-8

    def infer(self, x1: Spec, x2: Spec) -> Spec:
        shape = self.common_shape(x1, x2)
        axis = normal_axis(self.dim, len(shape))
        return Spec(shape[:axis] + shape[axis + 1 :], x1.dtype)

    def dot(self, a: Array, b: Array) -> Array:
        return (a * b).sum(axis=self.dim, keepdims=True)

    def divisor(self, norms: list[Array]) -> Array:
        xp = namespace(*norms)
        return xp.maximum(norms[0], self.eps) * xp.maximum(norms[1], self.eps)

    def growth(self, norm: Array, other: Array) -> Array:
        """The gradient of log(divisor) by a vector, over that vector."""
        return (norm >= self.eps) / namespace(norm).maximum(norm, self.eps) ** 2

    def forward(self, call: Call, x1: Array, x2: Array) -> Array:
        xp, shape = namespace(x1), broadcast(x1.shape, x2.shape)
        vectors = [xp.broadcast_to(x, shape) for x in (x1, x2)]
        norms = [without_overflow(lambda x: xp.sqrt(self.dot(x, x)), vector, self.dim) for vector in vectors]
        similarity = self.dot(*vectors) / self.divisor(norms)
        call.saved = vectors, norms, similarity
        return similarity.squeeze(self.dim)

    def backward(self, call: Call, grad: Array, x1: Array, x2: Array) -> Gradients:
        vectors, norms, similarity = call.saved
        grad, gradients = grad.reshape(similarity.shape), {}
        for own, (name, x) in enumerate([("x1", x1), ("x2", x2)]):
            if name in call.needs:
                along = similarity * self.growth(norms[own], norms[1 - own]) * vectors[own]
                gradients[name] = unbroadcast(grad * (vectors[1 - own] / self.divisor(norms) - along), x.shape)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        arguments: dict[str, object] = {
            "dim": rng.randrange(-len(shape), len(shape)),
            "eps": rng.choice([1e-8, 1e-8, 1e-3, 0.7]),
        }
        return Proposal(arguments, cls.propose_other(rng, shape))


@variant("epsilon_on_product", "eps is a floor on the product of the two norms, not on each")
class _EpsilonOnProduct(CosineSimilarity):
    def divisor(self, norms: list[Array]) -> Array:
        return namespace(*norms).maximum(norms[0] * norms[1], self.eps)

    def growth(self, norm: Array, other: Array) -> Array:
        return (norm * other >= self.eps) * (other / self.divisor([norm, other])) ** 2


@variant("floored_norm_has_gradient", "a norm that was raised to eps still passes a gradient")
class _FlooredNormHasGradient(CosineSimilarity):
    def growth(self, norm: Array, other: Array) -> Array:
        xp = namespace(norm)
        return 1 / (xp.maximum(norm, self.eps) * xp.where(norm == 0, 1.0, norm))


@register
class PairwiseDistance(Distance):
    """y = sum(|x1 - x2 + eps|^p)^(1 / p) along the last axis."""

    name = "pairwise_distance"
    p: Annotated[Real, Field(ge=1)] = 2.0
    eps: NonNegative = 1e-6
    keepdim: bool = False

    def infer(self, x1: Spec, x2: Spec) -> Spec:
        shape = self.common_shape(x1, x2)[:-1]
        return Spec((*shape, 1) if self.keepdim else shape, x1.dtype)

    def forward(self, call: Call, x1: Array, x2: Array) -> Array:
        difference = x1 - x2 + self.eps
        distance = p_norm(difference, self.p, -1)
        call.saved = difference, distance
        return distance if self.keepdim else distance.squeeze(-1)

    def backward(self, call: Call, grad: Array, x1: Array, x2: Array) -> Gradients:
        xp, (difference, distance) = namespace(x1), call.saved
        share = abs(difference) / xp.where(distance == 0, 1.0, distance)
        whole = grad.reshape(distance.shape) * xp.sign(difference) * share ** (float(self.p) - 1)
        return {"x1": unbroadcast(whole, x1.shape), "x2": unbroadcast(-whole, x2.shape)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        arguments: dict[str, object] = {
            "p": rng.choice([2.0, 2.0, 1.0, 3.0]),
            "eps": rng.choice([1e-6, 0.01]),
            "keepdim": rng.random() < 0.3,
        }
        return Proposal(arguments, cls.propose_other(rng, shape)) if shape else None
