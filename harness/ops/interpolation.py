"""Resizing, one spatial axis after another."""

import math
import random
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from .arrays import Array, may_be_stored, namespace
from .definition import Positive, variant
from .op import Call, Gradients, Op, register, require_float
from .regions import copy_along, sum_copies
from .specs import OBJECT_ELEMENTS, Proposal, Shape, Spec, require
from .windows import Sizes, proposed

_SPATIAL_AXES = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}
_Factor = Annotated[Positive, Field(le=1e6)]


class Resize(NamedTuple):
    """Along `axis`, `size` elements become `outputs`, which lie `step` input elements apart."""

    axis: int
    size: int
    outputs: int
    step: float


def _weighted(values: Array, weights: Array) -> Array:
    """A neighbour with no weight adds nothing, even if it is NaN or infinite."""
    xp = namespace(values)
    # A half-precision kernel places its samples in float32, and may store the weights and each product.
    return may_be_stored(xp.where(xp.isfinite(values) | (weights != 0), values, 0.0) * may_be_stored(weights))


@register
class Interpolate(Op):
    """Resizes the axes after the channels to `size`, or to floor(their size * `scale_factor`).

    Let s = 1 / scale_factor, or input size / output size if `size` is given or `recompute_scale_factor` set.
    `nearest` takes x[floor(i * s)], with the product in float32. The other modes sample x at
    (i + 0.5) * s - 0.5, or with `align_corners` at i * (input size - 1) / (output size - 1), repeating
    the edges: linearly along each axis, or for `bicubic` by Keys' kernel with a = -0.75.
    If no axis changes its size, y = x.
    """

    name = "interpolate"
    sizing_arguments = ("scale_factor",)
    weighs_by_zero = True
    size: Sizes | None = None
    scale_factor: _Factor | tuple[_Factor, ...] | None = None
    mode: Literal["nearest", "linear", "bilinear", "bicubic", "trilinear"] = "nearest"
    align_corners: bool = False
    recompute_scale_factor: bool = False

    def requested(self, count: int) -> tuple[float, ...]:
        """The size or the factor for each spatial axis."""
        given = self.scale_factor if self.size is None else self.size
        return tuple(map(float, given if isinstance(given, tuple) else (given or 0,) * count))

    def step(self, size: int, outputs: int, factor: float | None) -> float:
        if self.align_corners:
            return (size - 1) / (outputs - 1) if outputs > 1 else 0.0
        return size / outputs if factor is None or self.recompute_scale_factor else 1 / factor

    def every_axis(self, shape: Shape) -> list[Resize]:
        resizes = []
        for axis, request in enumerate(self.requested(len(shape) - 2), start=2):
            size, factor = shape[axis], request if self.size is None else None
            outputs = math.floor(request if factor is None else size * factor)
            require(outputs >= 1, f"scale_factor {request} leaves nothing of an axis of size {size}")
            resizes.append(Resize(axis, size, outputs, self.step(size, outputs, factor)))
        return resizes

    def resizes(self, shape: Shape) -> list[Resize]:
        resizes = self.every_axis(shape)
        return resizes if any(resize.outputs != resize.size for resize in resizes) else []

    def gradient_resizes(self, shape: Shape) -> list[Resize]:
        return self.resizes(shape)

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        spatial, allowed = len(x.shape) - 2, _SPATIAL_AXES[self.mode]
        ranks = " or ".join(str(count + 2) for count in allowed)
        require(spatial in allowed, f"mode {self.mode} needs an input with {ranks} axes, but was given {x}")
        require((self.size is None) != (self.scale_factor is None), "needs one of size and scale_factor")
        require(len(self.requested(spatial)) == spatial, f"needs one size or factor, or {spatial}, for {x}")
        require(self.mode != "nearest" or not self.align_corners, "mode nearest takes no align_corners")
        require(self.size is None or not self.recompute_scale_factor, "size leaves no factor to recompute")
        return Spec((*x.shape[:2], *(resize.outputs for resize in self.every_axis(x.shape))), x.dtype)

    def working_elements(self, x: Spec) -> int:
        """Between two axes a tensor can be larger than both the input and the output."""
        width = {"nearest": 1, "bicubic": 5}.get(self.mode, 3)
        resizes = self.every_axis(x.shape)
        values, gradients, largest = x.size, self.infer(x).size, 0
        for _, size, outputs, step in resizes:
            # The edge is read most, since it also stands for the neighbours beyond it.
            readers = min(outputs, math.ceil(1 / step) + 1 if step else 1) * width * (width + 1) // 2
            values, gradients = values // size * outputs, gradients // outputs * size
            largest = max(largest, values * width, gradients * readers)
        return largest + OBJECT_ELEMENTS * sum(each.size + width * each.outputs for each in resizes)

    def nearest(self, resize: Resize) -> Array:
        # The floor makes rounding visible, so the precision is that of the frameworks in either dtype.
        return np.arange(resize.outputs, dtype=np.float32) * np.float32(resize.step)

    def sources(self, resize: Resize) -> tuple[int, ...]:
        return tuple(min(int(position), resize.size - 1) for position in self.nearest(resize))

    def coordinates(self, outputs: Array, step: float) -> Array:
        return outputs * step if self.align_corners else (outputs + 0.5) * step - 0.5

    def cubic_slope(self) -> float:
        return -0.75

    def kernel(self, distance: Array) -> Array:
        xp = namespace(distance)
        if self.mode != "bicubic":
            return xp.maximum(1 - distance, 0.0)
        a = self.cubic_slope()
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
        return xp.where(distance <= 1, near, xp.where(distance <= 2, far, 0.0))

    def neighbours(self, resize: Resize, like: Array) -> tuple[tuple[int, ...], Array]:
        """The positions around each sample, flat, and their weights, as [outputs, neighbours].

        Rounding moves a sample, so the neighbours reach as far on both sides of the nearest element.
        """
        xp, outputs = namespace(like), np.arange(resize.outputs)[:, None]
        reach = 2 if self.mode == "bicubic" else 1
        exact = self.coordinates(outputs, resize.step)
        positions = np.rint(exact) + np.arange(-reach, reach + 1)
        # Zero, with the error of a stored constant: Paddle places samples in float32 whatever the dtype.
        # It rounds more than once, so the error is that of a third, which no dtype stores exactly.
        sizes = xp.asarray(3 * (np.abs(exact) + 0.5), dtype=like.dtype)
        stored = xp.asarray(np.full(exact.shape, 1 / 3), dtype=like.dtype) * sizes
        samples = self.coordinates(xp.asarray(outputs, dtype=like.dtype), resize.step) + (stored - stored)
        weights = self.kernel(abs(samples - xp.asarray(positions, dtype=like.dtype)))
        return tuple(positions.clip(0, resize.size - 1).astype(int).ravel().tolist()), weights

    def forward(self, call: Call, x: Array) -> Array:
        for resize in self.resizes(x.shape):
            x = x.swapaxes(resize.axis, -1)
            if self.mode == "nearest":
                x = copy_along(x, -1, self.sources(resize))
            else:
                sources, weights = self.neighbours(resize, x)
                x = _weighted(copy_along(x, -1, sources).reshape(*x.shape[:-1], *weights.shape), weights).sum(axis=-1)
            x = x.swapaxes(resize.axis, -1)
        return x

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        for resize in self.gradient_resizes(x.shape):
            grad = grad.swapaxes(resize.axis, -1)
            if self.mode == "nearest":
                sources = self.sources(resize)
            else:
                sources, weights = self.neighbours(resize, x)
                grad = _weighted(grad[..., None], weights).reshape(*grad.shape[:-1], -1)
            grad = sum_copies(grad, -1, sources, resize.size).swapaxes(resize.axis, -1)
        return {"x": grad}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        modes = [mode for mode, counts in _SPATIAL_AXES.items() if len(shape) - 2 in counts]
        if not modes:
            return None
        mode = rng.choice(modes)
        arguments: dict[str, object] = {
            "mode": mode,
            "align_corners": mode != "nearest" and rng.random() < 0.4,
        }
        if rng.random() < 0.5:
            return Proposal(arguments | proposed(rng, ("size",), [(rng.randint(1, 9),) for _ in shape[2:]]))
        choices = [factor for factor in (0.5, 0.75, 1.25, 1.5, 1.7, 2.0, 2.2) if factor * min(shape[2:]) >= 1]
        factors = [rng.choice(choices) for _ in shape[2:]]
        arguments["scale_factor"] = factors if rng.random() < 0.3 else factors[0]
        return Proposal(arguments | {"recompute_scale_factor": rng.random() < 0.2})


def _by_sizes(resize: Resize, mode: str) -> Resize:
    """PyTorch's shortcuts, which disregard a scale factor such as 1.1 or 2.2."""
    ratios = {"nearest": (1, 2), "bicubic": ()}.get(mode, (1,))
    taken = any(resize.outputs == ratio * resize.size for ratio in ratios)
    return resize._replace(step=resize.size / resize.outputs) if taken else resize


@variant("single_output_at_start", "an axis resized to one element is sampled at its start, not its middle")
class _SingleOutputAtStart(Interpolate):
    def step(self, size: int, outputs: int, factor: float | None) -> float:
        return 0.0 if outputs == 1 else super().step(size, outputs, factor)


@variant("single_output_gradient_at_start", "an axis resized to one element sends all its gradient to its start")
class _SingleOutputGradientAtStart(Interpolate):
    def gradient_resizes(self, shape: Shape) -> list[Resize]:
        resizes = super().gradient_resizes(shape)
        return [resize._replace(step=0.0) if resize.outputs == 1 else resize for resize in resizes]


@variant("scale_factor_shortcut", "scale_factor is ignored along an axis that keeps or doubles its size")
class _Shortcut(Interpolate):
    def resizes(self, shape: Shape) -> list[Resize]:
        return [_by_sizes(resize, self.mode) for resize in super().resizes(shape)]


@variant(
    "scale_factor_shortcut_in_gradient",
    "where sizes are kept or doubled, the output follows scale_factor and the gradient ignores it",
)
class _ShortcutInGradient(Interpolate):
    def resizes(self, shape: Shape) -> list[Resize]:
        return self.every_axis(shape)

    def gradient_resizes(self, shape: Shape) -> list[Resize]:
        return [_by_sizes(resize, self.mode) for resize in super().resizes(shape)]


@variant("nearest_by_centres", "the nearest element is chosen by its centre, as in nearest-exact")
class _NearestByCentres(Interpolate):
    def nearest(self, resize: Resize) -> Array:
        return (np.arange(resize.outputs) + 0.5) * resize.step


@variant("no_half_pixel", "samples lie at i * s, without the half-pixel shift")
class _NoHalfPixel(Interpolate):
    def coordinates(self, outputs: Array, step: float) -> Array:
        return outputs * step


@variant("cubic_a_half", "the cubic kernel has a = -0.5, not -0.75")
class _CatmullRom(Interpolate):
    def cubic_slope(self) -> float:
        return -0.5
