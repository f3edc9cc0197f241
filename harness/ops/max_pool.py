"""Max pooling. The first of a window's tied elements takes its gradient."""

import math
import operator
import random

import numpy as np

from .arrays import Array, namespace
from .definition import variant
from .devices import scatter_add
from .op import Call, Gradients
from .pooling import LOWEST_FLOAT32, AdaptivePool, Pool, SlidingPool
from .specs import Proposal, Shape
from .unary import only_where
from .window_ties import nearest_window_split
from .windows import Sizes, batch_first, batch_last, output_sizes, proposed, register_ranks, span, taps


class _Maximum(Pool):
    def flat_positions(self, shape: Shape) -> Array:
        """[planes, windows, members]: where each member lies in the flattened input."""
        table = self.regions(shape).table
        starts = np.arange(0, math.prod(shape), math.prod(shape[2:]))
        return starts[:, None, None] + table.reshape(-1, table.shape[-1])

    def ties(self, x: Array) -> Array:
        """Which members of each window hold its maximum, as [planes * windows, members]."""
        regions = self.regions(x.shape)
        members = regions.gather(x, -math.inf)
        present = namespace(x).asarray(regions.table < math.prod(regions.sizes))
        tied = (members == members.max(axis=-1, keepdims=True)) & (members >= self.lowest()) & present
        return tied.reshape(-1, present.shape[-1])

    def route(self, grad: Array, x: Array, chosen: Array) -> Array:
        """Give each window's gradient to each of its `chosen` members."""
        xp = namespace(x)
        positions = xp.asarray(self.flat_positions(x.shape)).reshape(chosen.shape)
        windows, members = xp.nonzero(chosen)
        return scatter_add((x.size,), positions[windows, members], grad.reshape(-1)[windows]).reshape(x.shape)

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        tied = self.ties(inputs[0])
        positions = self.flat_positions(got.shape).reshape(tied.shape)
        return nearest_window_split(got.ravel(), grad.ravel(), positions, tied).reshape(got.shape)


class MaxPool(_Maximum, SlidingPool):
    """y[n, c, i] = max over k of x[n, c, i * stride + k * dilation - padding]. Padding never wins.

    `stride` defaults to `kernel_size`. `ceil_mode` adds a last, partial window, if that starts before
    the input ends. Tied elements may share a window's gradient in any way.
    """

    dilation: Sizes = 1

    def dilations(self) -> Shape:
        return self.each_axis(self.dilation)

    @property
    def only_selects(self) -> bool:
        """Where windows overlap, their gradients are added."""
        sizes = self.each_axis(self.kernel_size)
        strides = self.each_axis(self.stride or self.kernel_size)
        return all(map(operator.le, map(span, sizes, self.dilations()), strides))

    def forward(self, call: Call, x: Array) -> Array:
        xp, slides = namespace(x), self.slides(x.shape)
        x = batch_last(x)
        y = xp.full((x.shape[0], *output_sizes(slides), x.shape[-1]), self.lowest(), dtype=x.dtype)
        for tap in taps(slides):
            members = x[(..., *tap.positions)]
            if members.shape == y.shape:
                y = xp.maximum(y, members)
            else:
                y[(..., *tap.windows)] = xp.maximum(y[(..., *tap.windows)], members)
        call.saved = slides, x, y
        return batch_first(y)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        xp = namespace(x)
        slides, x, y = call.saved
        grad = batch_last(grad)
        overlapping = not self.only_selects
        waiting = xp.ones(y.shape, dtype=xp.bool_)
        routed = xp.zeros(x.shape, dtype=x.dtype)
        for tap in taps(slides):
            windows, positions = (..., *tap.windows), (..., *tap.positions)
            wins = x[positions] == y[windows]
            wins &= waiting[windows]
            waiting[windows] ^= wins
            if overlapping:
                routed[positions] += only_where(wins, grad[windows])
            else:
                routed[positions] = only_where(wins, grad[windows])
        return {"x": batch_first(routed)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != cls.rank + 2 or min(shape[2:]) < 3 or rng.random() < 0.75:
            return super().propose(rng, shape)
        axes = [(2, rng.randint(1, 2), rng.randint(0, 1), rng.randint(1, 2)) for _ in shape[2:]]
        arguments = proposed(rng, ("kernel_size", "stride", "padding", "dilation"), axes)
        return Proposal(arguments | {"ceil_mode": rng.random() < 0.5})


class AdaptiveMaxPool(_Maximum, AdaptivePool):
    """y[n, c, i] = max of x[n, c, floor(i * size / output_size) : ceil((i + 1) * size / output_size)].

    Tied elements may share a window's gradient in any way.
    """

    def forward(self, call: Call, x: Array) -> Array:
        return namespace(x).maximum(self.regions(x.shape).gather(x, -math.inf).max(axis=-1), self.lowest())

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        tied = self.ties(x)
        return {"x": self.route(grad, x, tied & (tied.cumsum(axis=1) == 1))}


register_ranks(MaxPool, "max_pool")
register_ranks(AdaptiveMaxPool, "adaptive_max_pool")


@variant("gradient_to_every_tie", "each tied element gets the window's whole gradient")
class _EveryTie(_Maximum):
    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.route(grad, x, self.ties(x))}

    def nearest_subgradient(self, name: str, got: Array, grad: Array, *inputs: Array) -> Array | None:
        return None


@variant("maximum_from_lowest_float32", "the maximum starts from the lowest float32, not from -inf")
class _FiniteStart(_Maximum):
    def lowest(self) -> float:
        return LOWEST_FLOAT32


@variant("gradient_before_the_plane", "a window at or below the lowest float32 gives its gradient to the plane before")
class _BeforeThePlane(AdaptiveMaxPool):
    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        xp, is_empty = namespace(x), call.output <= LOWEST_FLOAT32
        kept = super().backward(call, only_where(~is_empty, grad), x)["x"]
        strays = only_where(is_empty, grad).reshape(math.prod(x.shape[:2]), -1).sum(axis=1)
        # Index -1 of a plane is the last element of the one before. The first plane's lies outside the tensor.
        moved = xp.zeros((strays.size, math.prod(x.shape[2:])), dtype=x.dtype)
        moved[:-1, -1] = strays[1:]
        return {"x": kept + moved.reshape(x.shape)}


@variant("max_pool_pads_zeros", "the padding holds zeros, which can win a window")
class _ZeroPadding(MaxPool):
    def forward(self, call: Call, x: Array) -> Array:
        xp, regions = namespace(x), self.regions(x.shape)
        present = (regions.table < math.prod(regions.sizes)).sum(axis=-1)
        padded = xp.asarray(present < math.prod(self.each_axis(self.kernel_size)))
        y = super().forward(call, x)
        y = xp.where(padded, xp.maximum(y, 0.0), y)
        call.saved = (*call.saved[:2], batch_last(y))
        return y
