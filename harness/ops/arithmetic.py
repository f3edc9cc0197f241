"""Arithmetic on two broadcast operands."""

import dataclasses
import random

from .arrays import Array, namespace, unbroadcast
from .broadcasting import Binary, propose_partner, require_fits
from .definition import Integer, Real, variant
from .devices import remainder
from .op import Call, Gradients, register
from .specs import Draw, IndexRange, Proposal, Shape, Spec, require
from .unary import MASKED_BY_PRODUCT, only_where


class Differentiable(Binary):
    """Each operand's gradient is given in the output's shape, and is summed down here."""

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        raise NotImplementedError

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        raise NotImplementedError

    def backward(self, call: Call, grad: Array, x: Array, other: Array = None) -> Gradients:
        gradients = {}
        if "x" in call.needs:
            gradients["x"] = unbroadcast(self.first_gradient(grad, x, self.second(other), call.output), x.shape)
        name = self.optional_inputs[0]
        if other is not None and name in call.needs:
            gradients[name] = unbroadcast(self.second_gradient(grad, x, other, call.output), other.shape)
        return gradients


class Arithmetic(Differentiable):
    other: Integer | Real | None = None


class Additive(Arithmetic):
    alpha: Integer | Real = 1

    def infer(self, x: Spec, second: Spec | None = None) -> Spec:
        output = super().infer(x, second)
        require_fits(self.alpha, "alpha", x)
        return output

    def scaled(self, other: Array) -> Array:
        return other if self.alpha == 1 else other * self.alpha

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return grad

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        if proposal is None or rng.random() < 0.7:
            return proposal
        return dataclasses.replace(proposal, arguments={**proposal.arguments, "alpha": rng.choice([2, -0.3])})


@register
class Add(Additive):
    """y = x + alpha * other"""

    name = "add"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x + self.scaled(self.second(other))

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return self.scaled(grad)


@register
class Sub(Additive):
    """y = x - alpha * other"""

    name = "sub"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x - self.scaled(self.second(other))

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return -self.scaled(grad)


@register
class Mul(Arithmetic):
    """y = x * other"""

    name = "mul"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x * self.second(other)

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return grad * other

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return grad * x


class Division(Arithmetic):
    scalars = (2, -1.5, 0.3)
    domains = ("any", "positive")

    def infer(self, x: Spec, second: Spec | None = None) -> Spec:
        require(self.other != 0, "cannot divide by zero")
        return super().infer(x, second)


@register
class Div(Division):
    """y = x / other"""

    name = "div"
    takes_integers = False

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x / self.second(other)

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return grad / other

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return -grad * (y / other)


@register
class Remainder(Division):
    """y = x - other * floor(x / other), which has the sign of `other`."""

    name = "remainder"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return remainder(x, self.stored(x, other))

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return grad

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return -grad * namespace(x).floor_divide(x, other)


@variant("sign_of_dividend", "the remainder has the sign of the dividend, as C's fmod does")
class _SignOfDividend(Remainder):
    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        xp = namespace(x)
        return xp.sign(x) * remainder(abs(x), abs(self.stored(x, other)))

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return super().second_gradient(grad * namespace(x).sign(x * other), abs(x), abs(other), y)


@variant("product_rounded", "other * floor(x / other) is rounded before it is subtracted")
class _ProductRounded(Remainder):
    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        divisor = self.stored(x, other)
        return x - namespace(x).floor_divide(x, divisor) * divisor


@register
class FloorDivide(Binary):
    """y = floor(x / other), of integers."""

    name = "floor_divide"
    other: Integer | None = None

    def infer(self, x: Spec, second: Spec | None = None) -> Spec:
        require(x.dtype == "int64", f"needs an int64 input, but was given {x}")
        require(self.other != 0, "cannot divide by zero")
        return super().infer(x, second)

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return x // self.second(other)

    def backward(self, call: Call, grad: Array, x: Array, other: Array = None) -> Gradients:
        return {}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if rng.random() < 0.5:
            return Proposal({"other": rng.choice([2, 3, -2])}, dtype="int64")
        return Proposal({}, (Draw(propose_partner(rng, shape), "int64", indices=IndexRange(5, low=1)),), dtype="int64")


@variant("toward_zero", "the quotient is rounded toward zero, as in C")
class _TowardZero(FloorDivide):
    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        quotient = super().forward(call, x, other)
        return quotient + ((quotient < 0) & (quotient * self.second(other) != x))


@register
class Pow(Differentiable):
    """y = x^exponent"""

    name = "pow"
    optional_inputs = ("exponent",)
    takes_integers = False
    domains = ("positive", "any")
    exponent: Integer | Real | None = None

    def forward(self, call: Call, x: Array, exponent: Array = None) -> Array:
        return x ** self.second(exponent)

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        # x^0 has the slope 0 at x = 0 too, where 0 * x^-1 would be NaN.
        return grad * (other * x ** (other - (other != 0)))

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        xp = namespace(x)
        return grad * (y * xp.log(xp.where((x == 0) & (other >= 0), 1, x)))

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if rng.random() < 0.3:
            return Proposal({"exponent": rng.randint(0, 4)})
        return super().propose(rng, shape)


class Choice(Arithmetic):
    """The output is one operand or the other."""

    has_kinks = True

    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return only_where(x == y, namespace(x).where(x == other, grad / 2, grad))

    def second_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return self.first_gradient(grad, other, x, y)


@variant("masked_by_product", MASKED_BY_PRODUCT)
class _MaskedByProduct(Choice):
    def first_gradient(self, grad: Array, x: Array, other: Array, y: Array) -> Array:
        return namespace(x).where(x == other, grad / 2, grad) * (x == y)


@register
class Maximum(Choice):
    """y = the larger of x and other. At a tie each gets half of the gradient."""

    name = "maximum"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return namespace(x).maximum(x, self.second(other))


@register
class Minimum(Choice):
    """y = the smaller of x and other. At a tie each gets half of the gradient."""

    name = "minimum"

    def forward(self, call: Call, x: Array, other: Array = None) -> Array:
        return namespace(x).minimum(x, self.second(other))
