"""Activations made of straight or quadratic pieces."""

import random
from typing import ClassVar

import numpy as np

from .arrays import Array, as_stored, namespace, unbroadcast
from .definition import NonNegative, Real, Size, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Proposal, Shape, Slot, Spec, require
from .unary import MASKED_BY_PRODUCT, Pointwise, only_where


class Piecewise(Pointwise):
    has_kinks = True


class Gate(Piecewise):
    """The slope is 1 in some ranges and 0 in the others."""

    def passes(self, x: Array) -> Array:
        raise NotImplementedError

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return only_where(self.passes(x), grad)


@variant("masked_by_product", MASKED_BY_PRODUCT)
class _MaskedByProduct(Gate):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * self.passes(x)


@register
class Relu(Gate):
    """y = max(x, 0)"""

    name = "relu"

    @property
    def only_selects(self) -> bool:
        return True

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).maximum(x, 0)

    def passes(self, x: Array) -> Array:
        return x > 0


@register
class Relu6(Gate):
    """y = x, limited to [0, 6]."""

    name = "relu6"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).clip(x, 0, 6)

    def passes(self, x: Array) -> Array:
        return (x > 0) & (x < 6)


@register
class Hardtanh(Gate):
    """y = x, limited to [min_val, max_val]."""

    name = "hardtanh"
    min_val: Real = -1.0
    max_val: Real = 1.0

    def infer(self, x: Spec) -> Spec:
        require(self.min_val < self.max_val, "min_val must be less than max_val")
        return super().infer(x)

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).clip(x, self.min_val, self.max_val)

    def passes(self, x: Array) -> Array:
        return (x > self.min_val) & (x < self.max_val)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"min_val": rng.choice([-1.0, -0.3, 0.0]), "max_val": rng.choice([1.0, 0.4, 2.0])}


@register
class Threshold(Gate):
    """y = x where x > threshold, else value."""

    name = "threshold"
    threshold: Real
    value: Real

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        """Where the output jumps, only one side is right."""
        return bool(self.value == self.threshold)

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).where(x <= as_stored(self.threshold, x), self.value, x)

    def passes(self, x: Array) -> Array:
        return x > as_stored(self.threshold, x)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"threshold": rng.choice([0.0, 0.3, -0.5, 1.0]), "value": rng.choice([0.0, -2.0, 0.7])}


class Shrink(Gate):
    lambd: NonNegative = 0.5

    def passes(self, x: Array) -> Array:
        return abs(x) > as_stored(self.lambd, x)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"lambd": rng.choice([0.5, 0.2, 1.0])}


@register
class Hardshrink(Shrink):
    """y = x where |x| > lambd, else 0."""

    name = "hardshrink"
    # The output jumps at the boundary, so only one side is right there.
    has_kinks = False

    def forward(self, call: Call, x: Array) -> Array:
        return x * self.passes(x)


@variant("boundary_kept", "an element of exactly +-lambd is kept, not zeroed")
class _BoundaryKept(Hardshrink):
    def passes(self, x: Array) -> Array:
        return abs(x) >= as_stored(self.lambd, x)


@register
class Softshrink(Shrink):
    """y = x - lambd * sign(x) where |x| > lambd, else 0."""

    name = "softshrink"

    def forward(self, call: Call, x: Array) -> Array:
        return x - namespace(x).clip(x, -self.lambd, self.lambd)


@register
class LeakyRelu(Piecewise):
    """y = x where x > 0, else negative_slope * x."""

    name = "leaky_relu"
    negative_slope: Real = 0.01

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).where(x > 0, x, x * self.negative_slope)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).where(x > 0, grad, grad * self.negative_slope)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"negative_slope": rng.choice([0.01, 0.2, 0.0, 1.5, -0.5])}


@register
class Prelu(Op):
    """y = x where x > 0, else weight * x. There is one weight in all, or one for each channel (axis 1)."""

    name = "prelu"
    has_kinks = True
    num_parameters: Size = 1

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        channels = x.shape[1] if len(x.shape) > 1 else 1
        require(
            self.num_parameters in (1, channels),
            f"num_parameters must be 1 or the number of channels, which is {channels} for {x}",
        )
        return x

    def slots(self, x: Spec) -> dict[str, Slot]:
        return {"weight": Slot((self.num_parameters,), (0.05, 0.5), usual=0.25)}

    def _aligned(self, x: Array) -> Shape:
        """The shape in which the weight broadcasts against `x`."""
        return (self.num_parameters, *[1] * (x.ndim - 2)) if x.ndim > 1 else ()

    def forward(self, call: Call, x: Array, weight: Array) -> Array:
        return namespace(x).where(x > 0, x, x * weight.reshape(self._aligned(x)))

    def backward(self, call: Call, grad: Array, x: Array, weight: Array) -> Gradients:
        aligned = self._aligned(x)
        return {
            "x": namespace(x).where(x > 0, grad, grad * weight.reshape(aligned)),
            "weight": unbroadcast(only_where(x <= 0, grad * x), aligned).reshape(weight.shape),
        }

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"num_parameters": rng.choice([1, *shape[1:2]])})


def _ramp(x: Array, slope: float = 1 / 6) -> Array:
    return namespace(x).clip(x * slope + 0.5, 0, 1)


@register
class Hardsigmoid(Piecewise):
    """y = x / 6 + 1 / 2, limited to [0, 1]."""

    name = "hardsigmoid"
    slope: ClassVar[float] = 1 / 6

    def forward(self, call: Call, x: Array) -> Array:
        return _ramp(x, self.slope)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return only_where(abs(x) < 0.5 / self.slope, grad * self.slope)


@variant("slope_one_fifth", "the slope is 0.2, not 1/6")
class _SteeperHardsigmoid(Hardsigmoid):
    slope = 0.2


@variant("slope_of_seven_digits", "the slope is 0.1666667, not 1/6")
class _RoundedHardsigmoid(Hardsigmoid):
    slope = 0.1666667


@variant("float32_slope_in_gradient", "the gradient's slope of 1/6 is rounded to float32")
class _SingleSlope(Hardsigmoid):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return only_where(abs(x) < 3, grad * float(np.float32(self.slope)))


_FLOAT32_SIXTH = "the output's factor of 1/6 is rounded to float32"


def _ramp_in_float32(x: Array) -> Array:
    return namespace(x).clip(x + 3, 0, 6) * float(np.float32(1 / 6))


@variant("float32_sixth_in_output", _FLOAT32_SIXTH)
class _SingleHardsigmoid(Hardsigmoid):
    def forward(self, call: Call, x: Array) -> Array:
        return _ramp_in_float32(x)


@register
class Hardswish(Piecewise):
    """y = x * hardsigmoid(x)"""

    name = "hardswish"

    def forward(self, call: Call, x: Array) -> Array:
        return x * _ramp(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).where(x >= 3, grad, only_where(x > -3, grad * (x / 3 + 0.5)))


@variant("float32_sixth_in_output", _FLOAT32_SIXTH)
class _SingleHardswish(Hardswish):
    def forward(self, call: Call, x: Array) -> Array:
        return x * _ramp_in_float32(x)
