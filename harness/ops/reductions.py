"""Ops that reduce some axes to one value."""

import functools
import math
import random
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from .arrays import Array, namespace
from .axes import Integers, axes_of, axis_of, listed, propose_dim, propose_dims
from .definition import Count, Integer, Real, variant
from .op import Call, Gradients, Op, register, require_float
from .overflow import p_norm, without_overflow
from .specs import Proposal, Shape, Spec, require
from .unary import only_where


@functools.lru_cache(maxsize=1024)
def _axes(dims: int | tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    return tuple(range(rank) if dims is None else (dim % rank for dim in listed(dims)))


@functools.lru_cache(maxsize=1024)
def _without(shape: Shape, axes: tuple[int, ...], keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)


def _spread(grad: Array, x: Array) -> Array:
    spread = namespace(x).zeros(x.shape, dtype=grad.dtype)
    spread[...] = grad
    return spread


class Reduction(Op):
    """Reduces the axes in `dim`, or all of them. Its kernels keep those axes, with size one."""

    dim: Integer | Integers | None = None
    keepdim: bool = False
    one_axis: ClassVar[bool] = False
    """Takes one axis, or all of them without `keepdim`, as its namesake in PyTorch does."""
    takes_integers: ClassVar[bool] = False

    def infer(self, x: Spec) -> Spec:
        if not (self.takes_integers and x.dtype == "int64"):
            require_float(x)
        if self.one_axis:
            require(not isinstance(self.dim, tuple), "takes one dim, not a list")
            require(self.dim is not None or not self.keepdim, "keepdim needs a dim")
        if self.dim is not None:
            axes_of(self.dim, x)
        return Spec(self._reduced_shape(x.shape, self.keepdim), x.dtype)

    def axes(self, rank: int) -> tuple[int, ...]:
        return _axes(self.dim, rank)

    def count(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.axes(len(shape)))

    def total(self, x: Array) -> Array:
        return x.sum(axis=self.axes(x.ndim), keepdims=True)

    def kept(self, reduced: Array, x: Array) -> Array:
        return reduced.reshape(self._reduced_shape(x.shape, keepdim=True))

    def _reduced_shape(self, shape: Shape, keepdim: bool) -> Shape:
        return _without(shape, self.axes(len(shape)), keepdim)

    def reduce(self, x: Array) -> Array:
        raise NotImplementedError

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def forward(self, call: Call, x: Array) -> Array:
        return self.reduce(x).reshape(self._reduced_shape(x.shape, self.keepdim))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.gradient(self.kept(grad, x), x, self.kept(call.output, x))}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape or rng.random() < 0.25:
            return Proposal({"keepdim": not cls.one_axis and rng.random() < 0.3})
        one = cls.one_axis or rng.random() < 0.5
        dim = propose_dim(rng, len(shape)) if one else propose_dims(rng, len(shape))
        return Proposal({"dim": dim, "keepdim": rng.random() < 0.4})


@register
class Sum(Reduction):
    """y = the sum of x over `dim`, or over all axes. It also adds integers."""

    name = "sum"
    takes_integers = True

    def reduce(self, x: Array) -> Array:
        return self.total(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return _spread(grad, x)


@register
class Mean(Reduction):
    """y = the mean of x over `dim`, or over all axes."""

    name = "mean"

    def reduce(self, x: Array) -> Array:
        return self.total(x) / self.count(x.shape)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return _spread(grad / self.count(x.shape), x)


@register
class Prod(Reduction):
    """y = the product of x over one `dim`, or over all axes.

    An element's gradient is the product of the others, also where it is zero.
    """

    name = "prod"
    one_axis = True

    def reduce(self, x: Array) -> Array:
        return x.prod(axis=self.axes(x.ndim), keepdims=True)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        zero = x == 0
        factors = namespace(x).where(zero, 1, x)
        return grad * only_where(self.total(zero) == zero, self.reduce(factors) / factors)


@variant("gradient_by_division", "the gradient is the product divided by the element, which is NaN at a zero")
class _ByDivision(Prod):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * y * (1 / x)


class Extreme(Reduction):
    """The largest or the smallest element. Any split of the gradient among ties is valid."""

    def chosen(self, x: Array, y: Array) -> Array:
        """The elements that share the gradient."""
        xp = namespace(x)
        ties = (x == y) | xp.isnan(x)
        return ties & (xp.cumsum(ties, self.dim) == 1) if self.one_axis and self.dim is not None else ties

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        chosen = self.chosen(x, y)
        return only_where(chosen, grad / self.total(chosen).astype(x.dtype))

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        (x,) = inputs
        grad, ties = self.kept(grad, x), x == self.reduce(x)
        claimed = np.where(ties, np.fmax(got * np.sign(grad), 0), 0)
        shares = np.where(self.total(claimed) > 0, claimed, ties)
        return grad * shares / self.total(shares)


@register
class Amax(Extreme):
    """y = the largest element over `dim`, or over all axes. Ties share the gradient evenly."""

    name = "amax"

    def reduce(self, x: Array) -> Array:
        return x.max(axis=self.axes(x.ndim), keepdims=True)


@register
class Amin(Extreme):
    """y = the smallest element over `dim`, or over all axes. Ties share the gradient evenly."""

    name = "amin"

    def reduce(self, x: Array) -> Array:
        return x.min(axis=self.axes(x.ndim), keepdims=True)


@register
class Max(Amax):
    """y = the largest element over one `dim`, or over all axes; no indices.

    Along a `dim`, the first of several ties gets the gradient. Over all axes they share it evenly.
    """

    name = "max"
    one_axis = True


@register
class Min(Amin):
    """y = the smallest element over one `dim`, or over all axes; no indices.

    Along a `dim`, the first of several ties gets the gradient. Over all axes they share it evenly.
    """

    name = "min"
    one_axis = True


@variant("every_tie_gets_all", "each of several tied elements gets the whole gradient")
class _EveryTieGetsAll(Extreme):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return only_where(x == y, grad)

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        return None


@variant("scattered_gradient_lost", "the gradient of `max` or `min` along one axis is lost")
class _ScatteredGradientLost(Extreme):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).zeros_like(x) if self.one_axis and self.dim is not None else super().gradient(grad, x, y)

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        return None


class Spread(Reduction):
    correction: Count = 1

    def infer(self, x: Spec) -> Spec:
        output = super().infer(x)
        axis_of(0, x)
        count = self.count(x.shape)
        require(count > self.correction, f"needs more than {self.correction} elements to reduce, but has {count}")
        return output

    def centred(self, x: Array) -> Array:
        return x - self.total(x) / self.count(x.shape)

    def divisor(self, x: Array) -> int:
        return self.count(x.shape) - self.correction

    def variance(self, x: Array) -> Array:
        centred = self.centred(x)
        return self.total(centred * centred) / self.divisor(x)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        if proposal is None or not shape:
            return None
        count = cls.model_validate(proposal.arguments).count(shape)
        return Proposal({**proposal.arguments, "correction": min(rng.choice([0, 1, 1, 2]), count - 1)})


@variant("biased", "the variance divides by n, whatever the correction")
class _Biased(Spread):
    def divisor(self, x: Array) -> int:
        return self.count(x.shape)


@variant("unbiased", "the variance divides by n-1, whatever the correction")
class _Unbiased(Spread):
    def divisor(self, x: Array) -> int:
        return max(self.count(x.shape) - 1, 1)


@register
class Var(Spread):
    """y = sum((x - mean(x))^2) / (n - correction), over `dim` or over all axes."""

    name = "var"

    def reduce(self, x: Array) -> Array:
        return self.variance(x)

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return 2 * grad / self.divisor(x) * self.centred(x)


@register
class Std(Spread):
    """y = sqrt(var(x)). Where that is 0, so is the gradient."""

    name = "std"

    def reduce(self, x: Array) -> Array:
        return without_overflow(lambda x: namespace(x).sqrt(self.variance(x)), x, self.axes(x.ndim))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad / (namespace(x).where(y == 0, 1, y) * self.divisor(x)) * self.centred(x)

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        """Equal elements are a kink. The rounding of their mean may leave a slope there, in any direction."""
        (x,), grad = inputs, self.kept(grad, inputs[0])
        y, steepest = self.reduce(x), abs(grad) / math.sqrt(self.divisor(x))
        within = np.nan_to_num(got * np.fmin(steepest / np.sqrt(self.total(got * got)), 1))
        due = self.gradient(grad, x, y)
        return np.where((y == 0) & np.isfinite(got), within, due)


@variant("nan_at_zero", "the gradient is NaN where all elements are equal")
class _NanAtZero(Std):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return namespace(x).where(y == 0, math.nan, super().gradient(grad, x, y))


@register
class LogSumExp(Reduction):
    """y = ln(sum(e^x)), over `dim` or over all axes."""

    name = "logsumexp"

    def reduce(self, x: Array) -> Array:
        xp = namespace(x)
        largest = x.max(axis=self.axes(x.ndim), keepdims=True)
        shift = only_where(xp.isfinite(largest), largest)
        return xp.log(self.total(xp.exp(x - shift))) + shift

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * namespace(x).exp(x - y)


@variant("nan_at_infinity", "the result is NaN where the largest element is infinite")
class _NanAtInfinity(LogSumExp):
    def reduce(self, x: Array) -> Array:
        xp, y = namespace(x), super().reduce(x)
        return xp.where(xp.isinf(y), math.nan, y)


@register
class Norm(Reduction):
    """y = sum(|x|^p)^(1/p), over `dim` or over all axes. Where that is 0, so is the gradient."""

    name = "norm"
    has_kinks = True
    p: Annotated[Real, Field(ge=1)] = 2.0

    def reduce(self, x: Array) -> Array:
        return p_norm(x, self.p, self.axes(x.ndim))

    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        xp = namespace(x)
        return grad * xp.sign(x) * (abs(x) / xp.where(y == 0, 1, y)) ** (self.p - 1)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        assert proposal is not None
        return Proposal({**proposal.arguments, "p": rng.choice([2.0, 2.0, 1.0, 3.0, 1.5])})


@variant("epsilon_in_gradient", "the gradient divides by norm^(p-1) + 1e-12")
class _EpsilonInGradient(Norm):
    def gradient(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * namespace(x).sign(x) * abs(x) ** (self.p - 1) / (y ** (self.p - 1) + 1e-12)
