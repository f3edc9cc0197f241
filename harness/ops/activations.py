"""Activations built on the exponential."""

import math
import random
from typing import Literal

import numpy as np

from .arrays import Array, erf, largest, namespace
from .axes import along, axis_of, replaced
from .definition import Integer, Positive, Real, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Proposal, Shape, Spec, require
from .unary import Pointwise

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772
_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_SIGMOID_IS_ONE = 40.0


def sigmoid(x: Array) -> Array:
    xp = namespace(x)
    if xp is not np and hasattr(xp, "sigmoid"):
        return xp.sigmoid(x)
    power = xp.exp(xp.minimum(x, _SIGMOID_IS_ONE))
    return power / (power + 1.0)


def softplus(x: Array) -> Array:
    xp = namespace(x)
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


def _overflowing(x: Array) -> Array:
    """Infinite where x is too large for its dtype, also in the referee, which computes in float64."""
    xp = namespace(x)
    return xp.where(abs(x) > largest(x), xp.sign(x) * math.inf, x)


@register
class Sigmoid(Pointwise):
    """y = 1 / (1 + e^-x)"""

    name = "sigmoid"

    def forward(self, call: Call, x: Array) -> Array:
        return sigmoid(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (y * (1 - y))


@register
class LogSigmoid(Pointwise):
    """y = -ln(1 + e^-x)"""

    name = "logsigmoid"

    def forward(self, call: Call, x: Array) -> Array:
        return -softplus(-x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (1 - sigmoid(x))


@register
class Tanh(Pointwise):
    """y = tanh(x)"""

    name = "tanh"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).tanh(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (1 - y * y)


@register
class Tanhshrink(Pointwise):
    """y = x - tanh(x)"""

    name = "tanhshrink"

    def forward(self, call: Call, x: Array) -> Array:
        return x - namespace(x).tanh(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        # A framework that composes this op adds up the gradients of its two terms, which cancel near 0.
        tanh = namespace(x).tanh(x)
        return grad - grad * (1 - tanh * tanh)


@register
class Softsign(Pointwise):
    """y = x / (1 + |x|)"""

    name = "softsign"

    def forward(self, call: Call, x: Array) -> Array:
        return x / (1 + abs(x))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        # The quotient rule, as a framework that composes this op applies it.
        return grad * (1 - abs(y)) / (1 + abs(x))


@register
class Softplus(Pointwise):
    """y = ln(1 + e^(beta * x)) / beta, or x where beta * x > threshold."""

    name = "softplus"
    has_kinks = True
    beta: Positive = 1.0
    threshold: Real = 20.0

    def forward(self, call: Call, x: Array) -> Array:
        scaled = x * self.beta
        return namespace(x).where(scaled > self.threshold, x, softplus(scaled) / self.beta)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        scaled = x * self.beta
        return namespace(x).where(scaled > self.threshold, grad, grad * sigmoid(scaled))

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"beta": rng.choice([1.0, 0.5, 2.0]), "threshold": rng.choice([20.0, 1.0, 5.0])}


@register
class Silu(Pointwise):
    """y = x * sigmoid(x)"""

    name = "silu"

    def forward(self, call: Call, x: Array) -> Array:
        return x * sigmoid(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        gate = sigmoid(x)
        return grad * gate * (1 + x * (1 - gate))


@variant("gradient_overflows", "the gradient is infinite or NaN where x * e^-x overflows")
class _SiluOverflows(Silu):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        power = _overflowing(namespace(x).exp(-x))
        return grad / (1 + power) * (1 + _overflowing(x * power) / (1 + power))


@register
class Mish(Pointwise):
    """y = x * tanh(ln(1 + e^x))"""

    name = "mish"

    def forward(self, call: Call, x: Array) -> Array:
        return x * namespace(x).tanh(softplus(x))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        xp, inner = namespace(x), softplus(x)
        gate = xp.tanh(inner)
        return grad * (gate - x * xp.expm1(-inner) * (1 - gate * gate))


@register
class Gelu(Pointwise):
    """y = x * (1 + erf(x / sqrt(2))) / 2

    With `approximate: tanh`, tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) stands for the erf.
    """

    name = "gelu"
    approximate: Literal["none", "tanh"] = "none"

    def _step(self, x: Array) -> Array:
        if self.approximate == "none":
            return erf(x * math.sqrt(0.5))
        return namespace(x).tanh(_GELU_SLOPE * (x + _GELU_CUBIC * (x * x * x)))

    def forward(self, call: Call, x: Array) -> Array:
        return 0.5 * x * (1 + self._step(x))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        step = self._step(x)
        if self.approximate == "none":
            steepness = namespace(x).exp(-0.5 * x * x)
        else:
            steepness = (1 - step * step) * (1 + 3 * _GELU_CUBIC * (x * x))
        return 0.5 * grad * (1 + step + x * _GELU_SLOPE * steepness)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"approximate": rng.choice(["none", "tanh"])}


@variant("sigmoid_approximation", "GELU is approximated by x * sigmoid(1.702 * x)")
class _QuickGelu(Gelu):
    def forward(self, call: Call, x: Array) -> Array:
        return x * sigmoid(1.702 * x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return Silu().gradient(grad, 1.702 * x, y)


def _exponential_unit(x: Array, depth: Array, exponent: Array) -> Array:
    xp = namespace(x)
    return xp.where(x > 0, x, depth * xp.expm1(xp.minimum(exponent, 0)))


@register
class Elu(Pointwise):
    """y = x where x > 0, else alpha * (e^x - 1)."""

    name = "elu"
    has_kinks = True
    alpha: Real = 1.0

    def forward(self, call: Call, x: Array) -> Array:
        return _exponential_unit(x, self.alpha, x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).where(x > 0, grad, grad * (y + self.alpha))

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"alpha": rng.choice([1.0, 0.3, 2.0, -0.5])}


@register
class Celu(Pointwise):
    """y = x where x > 0, else alpha * (e^(x / alpha) - 1)."""

    name = "celu"
    alpha: Positive = 1.0

    def forward(self, call: Call, x: Array) -> Array:
        return _exponential_unit(x, self.alpha, x / self.alpha)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).where(x > 0, grad, grad * ((y + self.alpha) / self.alpha))

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"alpha": rng.choice([1.0, 0.3, 2.0])}


@variant("gradient_overflows", "the gradient is NaN where e^(x / alpha) overflows")
class _CeluOverflows(Celu):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        xp = namespace(x)
        unused = _overflowing(grad * _overflowing(xp.exp(x / self.alpha)))
        return xp.where(xp.isfinite(unused), super().gradient(grad, x, y), math.nan)


@variant("float32_alpha_in_gradient", "the gradient divides by alpha rounded to float32")
class _SingleAlpha(Celu):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        xp, rounded = namespace(x), float(np.float32(float(self.alpha)))
        return xp.where(x > 0, grad, grad * (self.alpha / rounded) * xp.exp(xp.minimum(x, 0) / rounded))


@register
class Selu(Pointwise):
    """y = scale * (x where x > 0, else alpha * (e^x - 1)), with scale = 1.0507... and alpha = 1.6732..."""

    name = "selu"
    has_kinks = True

    def forward(self, call: Call, x: Array) -> Array:
        return _SELU_SCALE * _exponential_unit(x, _SELU_ALPHA, x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * namespace(x).where(x > 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA)


@register
class Glu(Op):
    """y = a * sigmoid(b), where a and b are the first and the second half of x along `dim`."""

    name = "glu"
    dim: Integer = -1

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        axis = axis_of(self.dim, x)
        require(x.shape[axis] % 2 == 0, f"needs an even size along dim {self.dim} of {x}")
        return Spec(replaced(x.shape, axis, x.shape[axis] // 2), x.dtype)

    def _halves(self, x: Array) -> tuple[Array, Array]:
        half = x.shape[self.dim] // 2
        return x[along(self.dim, x.ndim, slice(half))], x[along(self.dim, x.ndim, slice(half, None))]

    def forward(self, call: Call, x: Array) -> Array:
        value, gate = self._halves(x)
        return value * sigmoid(gate)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        value, gate = self._halves(x)
        gate = sigmoid(gate)
        return {"x": namespace(x).concatenate([grad * gate, grad * value * gate * (1 - gate)], self.dim)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        even = [dim for dim in range(-len(shape), len(shape)) if shape[dim] % 2 == 0]
        return Proposal({"dim": rng.choice(even)}) if even else None
