"""Dropout, with a mask that the harness draws so that every adapter drops the same elements."""

import random

from .arrays import Array
from .definition import Fraction, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Draw, Proposal, Shape, Spec, require


@register
class Dropout(Op):
    """y = x * mask / (1 - p) in train mode, and y = x in eval mode.

    The harness draws `mask`, true with probability 1 - p. With p = 1, train mode gives zeros.
    """

    name = "dropout"
    inputs = ("x", "mask")
    p: Fraction = 0.5

    @property
    def scale(self) -> float:
        return 0.0 if self.p == 1 else 1 / (1 - self.p)

    def infer(self, x: Spec, mask: Spec) -> Spec:
        require_float(x)
        require(mask == Spec(x.shape, "bool"), f"needs a bool mask with the shape of {x}, but was given {mask}")
        return x

    def drop(self, x: Array, mask: Array, training: bool) -> Array:
        return x * mask * self.scale if training else x

    def forward(self, call: Call, x: Array, mask: Array) -> Array:
        return self.drop(x, mask, call.training)

    def backward(self, call: Call, grad: Array, x: Array, mask: Array) -> Gradients:
        return {"x": self.drop(grad, mask, call.training)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"p": rng.choice([0.0, 0.1, 0.3, 0.5, 0.8])}, (Draw(shape, "bool"),))


@variant("downscale_in_eval", "dropout scales by 1 - p in eval mode, not by 1 / (1 - p) in train mode")
class _DownscaleInEval(Dropout):
    def drop(self, x: Array, mask: Array, training: bool) -> Array:
        return x * mask if training else x * (1 - self.p)


@variant("dropout_mode_swapped", "dropout acts as in the other of train and eval mode")
class _ModeSwapped(Dropout):
    def drop(self, x: Array, mask: Array, training: bool) -> Array:
        return super().drop(x, mask, not training)


@variant("mask_inverted", "the elements to be kept are dropped, and the others kept")
class _MaskInverted(Dropout):
    def drop(self, x: Array, mask: Array, training: bool) -> Array:
        return super().drop(x, ~mask, training)


@variant("mask_skipped_in_backward", "the gradient is not masked")
class _GradientUnmasked(Dropout):
    def backward(self, call: Call, grad: Array, x: Array, mask: Array) -> Gradients:
        return super().backward(call, grad, x, mask | ~mask)
