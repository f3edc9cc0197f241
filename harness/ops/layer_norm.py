"""Layer norm and RMS norm, which take their statistics over the last axes."""

import random

import numpy as np

from .arrays import Array, namespace
from .definition import NonNegative, Size
from .normalization import Norm, affine_slots, propose_eps
from .op import register, require_float
from .specs import Proposal, Shape, Slot, Spec, require


class TrailingNorm(Norm):
    """A norm over the last axes, with a weight for each of their elements."""

    normalized_shape: Size | tuple[Size, ...] | None = None
    elementwise_affine: bool = True

    def affine_shape(self, shape: Shape) -> Shape:
        if self.normalized_shape is None:
            return shape[-1:]
        return self.normalized_shape if isinstance(self.normalized_shape, tuple) else (self.normalized_shape,)

    def grouping(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, tuple(range(len(shape) - len(self.affine_shape(shape)), len(shape)))

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        trailing = self.affine_shape(x.shape)
        require(trailing, "needs at least one axis to normalize")
        require(x.shape[-len(trailing) :] == trailing, f"normalized_shape {list(trailing)} is not the end of {x}")
        return x

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        arguments = propose_eps(rng) | {"elementwise_affine": rng.random() < 0.75}
        if "bias" in cls.model_fields:
            arguments["bias"] = rng.random() < 0.75
        elif rng.random() < 0.3:
            del arguments["eps"]
        if len(shape) > 1 and rng.random() < 0.5:
            arguments["normalized_shape"] = list(shape[rng.randrange(1, len(shape)) :])
        return Proposal(arguments)


@register
class LayerNorm(TrailingNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, over `normalized_shape`.

    That is the last axis by default. The variance divides by n.
    """

    name = "layer_norm"
    eps: NonNegative = 1e-5
    bias: bool = True

    def slots(self, x: Spec) -> dict[str, Slot]:
        return affine_slots(self.affine_shape(x.shape), self.elementwise_affine, self.bias)


@register
class RMSNorm(TrailingNorm):
    """y = x / sqrt(mean(x^2) + eps) * weight, over `normalized_shape`, by default the last axis.

    `eps` defaults to the machine epsilon of the dtype.
    """

    name = "rms_norm"
    centres = False
    eps: NonNegative | None = None

    def epsilon(self, x: Array) -> Array:
        return float(np.finfo(namespace(x).result_type(x)).eps) if self.eps is None else self.eps

    def slots(self, x: Spec) -> dict[str, Slot]:
        return affine_slots(self.affine_shape(x.shape), self.elementwise_affine, bias=False)
