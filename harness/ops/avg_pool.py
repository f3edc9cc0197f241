"""Average pooling. Its forms differ in what a window's sum is divided by."""

import functools
import math
import random

import numpy as np

from .arrays import Array, may_be_stored, namespace
from .definition import Size, variant
from .op import Call, Gradients
from .pooling import AdaptivePool, Pool, SlidingPool
from .specs import Proposal, Shape
from .windows import Slide, register_ranks


def _box_sizes(lengths: list[list[int]]) -> Array:
    return functools.reduce(np.multiply.outer, map(np.array, lengths))


class _Average(Pool):
    def divisors(self, shape: Shape) -> Array:
        """One for each window, on the host."""
        return _box_sizes([list(map(len, members)) for members in self.regions(shape).members])

    def gradient_divisors(self, shape: Shape) -> Array:
        return self.divisors(shape)

    def forward(self, call: Call, x: Array) -> Array:
        return self.regions(x.shape).total(x) / namespace(x).asarray(self.divisors(x.shape), dtype=x.dtype)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        # The share is a stored constant, which Paddle keeps in float32 whatever the dtype.
        share = namespace(x).asarray(1 / self.gradient_divisors(x.shape), dtype=x.dtype)
        return {"x": self.regions(x.shape).transposed.total(grad * share)}


def _lengths(slide: Slide, margin: int) -> list[int]:
    """How much of each window lies on the input, or within `margin` of it."""
    starts = (window * slide.stride - slide.before for window in range(slide.windows))
    return [min(start + slide.kernel, slide.size + margin) - max(start, -margin) for start in starts]


class AvgPool(_Average, SlidingPool):
    """y[n, c, i] = sum over k of x[n, c, i * stride + k - padding], divided by the window's size.

    `stride` defaults to `kernel_size`. The size counts the padding if `count_include_pad`. `ceil_mode` adds
    a last, partial window, if that starts before the input ends; what lies beyond the padding never counts.
    """

    count_include_pad: bool = True

    def kernel_volume(self) -> int:
        return math.prod(self.each_axis(self.kernel_size))

    def divisors(self, shape: Shape) -> Array:
        counted = self.count_include_pad
        return _box_sizes([_lengths(slide, slide.before if counted else 0) for slide in self.slides(shape)])

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        return proposal and Proposal(proposal.arguments | {"count_include_pad": rng.random() < 0.5})


class AvgPoolWithDivisor(AvgPool):
    """As `avg_pool1d`, along each spatial axis. `divisor_override` replaces the size of every window."""

    divisor_override: Size | None = None

    def divisors(self, shape: Shape) -> Array:
        return super().divisors(shape) if self.divisor_override is None else self.divisor_override

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        if proposal and rng.random() < 0.25:
            return Proposal(proposal.arguments | {"divisor_override": rng.randint(1, 5)})
        return proposal


class AdaptiveAvgPool(_Average, AdaptivePool):
    """y[n, c, i] = mean of x[n, c, floor(i * size / output_size) : ceil((i + 1) * size / output_size)]."""


register_ranks(AvgPool, "avg_pool", (1,))
register_ranks(AvgPoolWithDivisor, "avg_pool", (2, 3))
register_ranks(AdaptiveAvgPool, "adaptive_avg_pool")


@variant("divisor_rescales_average", "divisor_override rescales the average as if every window were whole")
class _DivisorRescales(AvgPoolWithDivisor):
    def divisors(self, shape: Shape) -> Array:
        return AvgPool.divisors(self, shape)

    def rescaled(self, x: Array) -> Array:
        if self.divisor_override is None:
            return x
        return may_be_stored(may_be_stored(x) * self.kernel_volume()) / self.divisor_override

    def forward(self, call: Call, x: Array) -> Array:
        return self.rescaled(super().forward(call, x))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return super().backward(call, self.rescaled(grad), x)


@variant("gradient_counts_whole_window", "a partial last window's gradient is divided by the whole kernel size")
class _WholeKernelInGradient(AvgPool):
    def gradient_divisors(self, shape: Shape) -> Array:
        if self.count_include_pad or not any(self.each_axis(self.padding)):
            return self.arguments.get("divisor_override") or self.kernel_volume()
        return super().gradient_divisors(shape)


@variant("partial_window_counts_whole", "a partial last window is divided by the whole kernel size")
class _WholeKernel(AvgPool):
    def divisors(self, shape: Shape) -> Array:
        return self.arguments.get("divisor_override") or self.kernel_volume()
