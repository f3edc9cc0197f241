"""Rotary position embedding."""

import random

import numpy as np

from .arrays import Array, namespace
from .broadcasting import broadcast, propose_narrower
from .definition import Positive, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Draw, IndexRange, Proposal, Shape, Spec, require


@register
class RotaryEmbedding(Op):
    """Turns pair i of the d features on the last axis by the angle position * base^(-2i/d).

    The pair (a, b) becomes (a cos - b sin, b cos + a sin). It is the features i and i + d/2, as in Llama, or with
    `interleaved` 2i and 2i + 1, as in GPT-J. Positions count along the axis before the last, unless `positions`
    gives them; it broadcasts to x without its last axis.
    """

    name = "rotary_embedding"
    optional_inputs = ("positions",)
    base: Positive = 10000.0
    interleaved: bool = False

    def infer(self, x: Spec, positions: Spec | None = None) -> Spec:
        require_float(x)
        fits = len(x.shape) >= 2 and x.shape[-1] % 2 == 0
        require(fits, f"needs [..., length, features] with an even number of features, but was given {x}")
        if positions is not None:
            require(positions.dtype == "int64", f"needs int64 positions, but was given {positions}")
            fits = broadcast(x.shape[:-1], positions.shape) == x.shape[:-1]
            require(fits, f"the positions {positions} are larger than {x} without its last axis")
        return x

    def pairs_neighbours(self) -> bool:
        return self.interleaved

    def exponents(self, features: int) -> Array:
        return np.arange(0, features, 2) / features

    def positions(self, x: Array, given: Array) -> Array:
        return namespace(x).arange(x.shape[-2]) if given is None else given

    def angles(self, x: Array, positions: Array) -> Array:
        periods = self.base ** namespace(x).asarray(self.exponents(x.shape[-1]), dtype=x.dtype)
        return self.positions(x, positions).astype(x.dtype)[..., None] * (1 / periods)

    def turned(self, x: Array, cos: Array, sin: Array) -> Array:
        xp, half = namespace(x), x.shape[-1] // 2
        a, b = (x[..., 0::2], x[..., 1::2]) if self.pairs_neighbours() else (x[..., :half], x[..., half:])
        parts = [a * cos - b * sin, b * cos + a * sin]
        return xp.stack(parts, -1).reshape(x.shape) if self.pairs_neighbours() else xp.concatenate(parts, -1)

    def forward(self, call: Call, x: Array, positions: Array = None) -> Array:
        xp, angles = namespace(x), self.angles(x, positions)
        call.saved = xp.cos(angles), xp.sin(angles)
        return self.turned(x, *call.saved)

    def backward(self, call: Call, grad: Array, x: Array, positions: Array = None) -> Gradients:
        cos, sin = call.saved
        return {"x": self.turned(grad, cos, -sin)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) < 2 or shape[-1] % 2:
            return None
        arguments = {"base": rng.choice([10000.0, 500000.0, 100.0]), "interleaved": rng.random() < 0.5}
        positions = Draw(propose_narrower(rng, shape[:-1]), "int64", indices=IndexRange(rng.choice([8, 40])))
        return Proposal(dict(arguments), (positions,) * (rng.random() < 0.5))


@variant("other_layout", "the features are paired in the other layout: neighbours for halves, or halves for neighbours")
class _OtherLayout(RotaryEmbedding):
    def pairs_neighbours(self) -> bool:
        return not self.interleaved


@variant("turned_backwards", "each pair is turned by the opposite angle")
class _TurnedBackwards(RotaryEmbedding):
    def angles(self, x: Array, positions: Array) -> Array:
        return -super().angles(x, positions)


@variant("positions_from_one", "each position is one too large")
class _PositionsFromOne(RotaryEmbedding):
    def positions(self, x: Array, given: Array) -> Array:
        return super().positions(x, given) + 1


@variant("positions_ignored", "the positions are counted from 0, and the given ones are ignored")
class _PositionsIgnored(RotaryEmbedding):
    def positions(self, x: Array, given: Array) -> Array:
        return super().positions(x, None)


@variant("exponent_halved", "the frequencies are base^(-i/d), not base^(-2i/d)")
class _ExponentHalved(RotaryEmbedding):
    def exponents(self, features: int) -> Array:
        return super().exponents(features) / 2
