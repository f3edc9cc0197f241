"""Comparisons, and the ops that choose elements by their results."""

import math
import random

from pydantic import StrictFloat

from .arrays import Array, namespace, unbroadcast
from .broadcasting import (
    Binary,
    broadcast,
    propose_narrower,
    propose_partner,
    require_fits,
    require_same_dtype,
)
from .definition import Integer, Real, variant
from .op import Call, Gradients, Op, register
from .specs import Draw, Proposal, Shape, Spec, require
from .unary import only_where


class ComparisonOp(Binary):
    other: Integer | Real | None = None

    def infer(self, x: Spec, second: Spec | None = None) -> Spec:
        return Spec(super().infer(x, second).shape, "bool")

    def backward(self, call: Call, grad: Array, x: Array, other: Array = None) -> Gradients:
        return {}


@register
class Lt(ComparisonOp):
    """y = (x < other), as bool."""

    name = "lt"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x < self.stored(x, other)


@register
class Le(ComparisonOp):
    """y = (x <= other), as bool."""

    name = "le"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x <= self.stored(x, other)


@register
class Gt(ComparisonOp):
    """y = (x > other), as bool."""

    name = "gt"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x > self.stored(x, other)


@register
class Ge(ComparisonOp):
    """y = (x >= other), as bool."""

    name = "ge"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x >= self.stored(x, other)


class Equality(ComparisonOp):
    def is_equal(self, x: Array, other: Array) -> Array:
        return x == other


@register
class Eq(Equality):
    """y = (x == other), as bool."""

    name = "eq"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return self.is_equal(x, self.stored(x, other))


@register
class Ne(Equality):
    """y = (x != other), as bool."""

    name = "ne"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return ~self.is_equal(x, self.stored(x, other))


@variant("equal_within_1e_minus_15", "numbers that are less than 1e-15 apart count as equal")
class _EqualIfClose(Equality):
    def is_equal(self, x: Array, other: Array) -> Array:
        return (x == other) | (abs(x - other) < 1e-15)


@register
class Where(Op):
    """y = x where the condition holds, else other. All three broadcast."""

    name = "where"
    inputs = ("condition", "x", "other")

    def infer(self, condition: Spec, x: Spec, other: Spec) -> Spec:
        require(condition.dtype == "bool", f"needs a bool condition as its first input, but was given {condition}")
        require_same_dtype(x, other)
        return Spec(broadcast(condition.shape, x.shape, other.shape), x.dtype)

    def forward(self, call: Call, condition: Array, x: Array, other: Array) -> Array:
        return namespace(x).where(condition, x, other)

    def backward(self, call: Call, grad: Array, condition: Array, x: Array, other: Array) -> Gradients:
        return {
            "x": unbroadcast(only_where(condition, grad), x.shape),
            "other": unbroadcast(only_where(~condition, grad), other.shape),
        }

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        x = propose_partner(rng, shape)
        return Proposal({}, (Draw(x), Draw(propose_narrower(rng, shape))), dtype="bool")


@register
class MaskedFill(Op):
    """y = value where the mask holds, else x. The mask broadcasts to x, and the value may be infinite."""

    name = "masked_fill"
    inputs = ("x", "mask")
    value: Integer | StrictFloat

    def infer(self, x: Spec, mask: Spec) -> Spec:
        require(x.dtype != "bool", f"needs a float or int64 input, but was given {x}")
        require(mask.dtype == "bool", f"needs a bool mask, but was given {mask}")
        require(broadcast(x.shape, mask.shape) == x.shape, f"the mask {mask} is larger than the input {x}")
        require(not math.isnan(self.value), "value must not be NaN")
        require_fits(self.value, "value", x)
        return x

    def forward(self, call: Call, x: Array, mask: Array) -> Array:
        return namespace(x).where(mask, self.value, x)

    def backward(self, call: Call, grad: Array, x: Array, mask: Array) -> Gradients:
        return {"x": only_where(~mask, grad)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"value": rng.choice([0, 0.3, -5.0])}, (Draw(propose_narrower(rng, shape), "bool"),))
