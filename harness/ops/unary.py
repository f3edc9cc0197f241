"""Mathematical functions of each element."""

import math
import random
from typing import Annotated, ClassVar

from pydantic import Field

from .arrays import Array, erf, largest, may_be_stored, namespace
from .definition import Real, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Domain, Proposal, Shape, Spec, require


class Pointwise(Op):
    """A function of each element of one float input."""

    domain: ClassVar[Domain] = "any"

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        return x

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        """The gradient of the input `x`, given that of the output `y`."""
        raise NotImplementedError

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.gradient(grad, x, call.output)}

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal(cls.propose_arguments(rng), domain=cls.domain)


def only_where(mask: Array, values: Array) -> Array:
    """Zero outside the mask, even where a value is infinite: multiplying by the mask would give NaN."""
    xp = namespace(values)
    # `where` branches on every element, which makes it ten times slower than a product.
    if getattr(values, "size", 0) > 4096 and xp.isfinite(values).all():
        return values * mask
    return xp.where(mask, values, 0)


MASKED_BY_PRODUCT = "the gradient is multiplied by a mask, so an infinite one becomes NaN where it should stop"


@register
class Neg(Pointwise):
    """y = -x"""

    name = "neg"

    def forward(self, call: Call, x: Array) -> Array:
        return -x

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return -grad


@register
class Abs(Pointwise):
    """y = |x|"""

    name = "abs"
    has_kinks = True

    def forward(self, call: Call, x: Array) -> Array:
        return abs(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * namespace(x).sign(x)


@register
class Exp(Pointwise):
    """y = e^x"""

    name = "exp"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).exp(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * y


@register
class Expm1(Pointwise):
    """y = e^x - 1"""

    name = "expm1"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).expm1(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (y + 1)


@register
class Log(Pointwise):
    """y = ln(x)"""

    name = "log"
    domain = "positive"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).log(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad / x


@register
class Log1p(Pointwise):
    """y = ln(1 + x)"""

    name = "log1p"
    domain = "positive"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).log1p(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad / (1 + x)


@register
class Sqrt(Pointwise):
    """y = x^(1/2)"""

    name = "sqrt"
    domain = "positive"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).sqrt(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad / (2 * y)


@register
class Rsqrt(Pointwise):
    """y = x^(-1/2)"""

    name = "rsqrt"
    domain = "positive"

    def forward(self, call: Call, x: Array) -> Array:
        return 1 / namespace(x).sqrt(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return -0.5 * grad * (y * y * y)


@register
class Square(Pointwise):
    """y = x^2"""

    name = "square"

    def forward(self, call: Call, x: Array) -> Array:
        return x * x

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (2 * x)


@register
class Reciprocal(Pointwise):
    """y = 1 / x"""

    name = "reciprocal"
    domain = "positive"

    def forward(self, call: Call, x: Array) -> Array:
        return 1 / x

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return -grad * (y * y)


@register
class Sin(Pointwise):
    """y = sin(x)"""

    name = "sin"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).sin(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * namespace(x).cos(x)


@register
class Cos(Pointwise):
    """y = cos(x)"""

    name = "cos"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).cos(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return -grad * namespace(x).sin(x)


@register
class Atan(Pointwise):
    """y = arctan(x)"""

    name = "atan"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).arctan(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad / (1 + x * x)


@register
class Erf(Pointwise):
    """y = 2 / sqrt(pi) * (the integral of e^(-t^2) from 0 to x)"""

    name = "erf"

    def forward(self, call: Call, x: Array) -> Array:
        return erf(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * (2 / math.sqrt(math.pi) * namespace(x).exp(-x * x))


class Stepwise(Pointwise):
    """A function that is constant between its jumps."""

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).zeros_like(x)


@register
class Sign(Stepwise):
    """y = -1, 0 or 1, as x is negative, zero or positive. The gradient is zero."""

    name = "sign"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).sign(x)


@register
class Floor(Stepwise):
    """y = the largest integer that is at most x. The gradient is zero."""

    name = "floor"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).floor(x)


@register
class Ceil(Stepwise):
    """y = the smallest integer that is at least x. The gradient is zero."""

    name = "ceil"

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).ceil(x)


@register
class Clamp(Pointwise):
    """y = x, limited to [min, max]. Either limit may be left out."""

    name = "clamp"
    has_kinks = True
    min: Real | None = None
    max: Real | None = None

    def infer(self, x: Spec) -> Spec:
        require(self.min is not None or self.max is not None, "needs min, max or both")
        require(self.min is None or self.max is None or self.min <= self.max, "min must not exceed max")
        return super().infer(x)

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).clip(x, self.min, self.max)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return only_where(x == y, grad)

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        low, high = rng.choice([-1.0, -0.3, 0.0]), rng.choice([0.2, 1.0, 6.0])
        choices: list[dict[str, object]] = [{"min": low}, {"max": high}, {"min": low, "max": high}]
        return rng.choice(choices)


@variant("infinity_clamped", "a limit that is left out is the largest finite number, not infinity")
class _InfinityClamped(Clamp):
    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).clip(super().forward(call, x), -largest(x), largest(x))


@register
class Logit(Pointwise):
    """y = ln(p / (1 - p)), where p is x, limited to [eps, 1 - eps] if eps is given."""

    name = "logit"
    domain = "unit"
    has_kinks = True
    eps: Annotated[Real, Field(gt=0, lt=0.5)] | None = None

    def _limited(self, x: Array) -> Array:
        return x if self.eps is None else namespace(x).clip(x, self.eps, 1 - self.eps)

    def forward(self, call: Call, x: Array) -> Array:
        p = self._limited(x)
        return namespace(x).log(p / (1 - p))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        p = self._limited(x)
        xp = namespace(x)
        is_inside = p == x if self.eps is None else (may_be_stored(self.eps) <= x) & (may_be_stored(1 - self.eps) >= x)
        return xp.where(xp.isnan(y), y, only_where(is_inside, grad / (p * (1 - p))))

    @classmethod
    def propose_arguments(cls, rng: random.Random) -> dict[str, object]:
        return {"eps": rng.choice([None, 1e-6, 0.2])}
