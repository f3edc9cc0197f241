"""Padding, on its own and as a convolution's first step."""

import math
import random
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .arrays import Array, namespace
from .definition import Integer, variant
from .op import Call, Gradients, Op, register, require_float
from .regions import copy_along, sum_copies
from .specs import OBJECT_ELEMENTS, Proposal, Shape, Spec, require

Widths: TypeAlias = list[tuple[int, int]]
"""What is added before and after, for every axis."""
COPYING_MODES = ("reflect", "replicate", "circular")


def widest_copy(mode: str, size: int) -> int | None:
    """How far a mode can extend an axis, if there is a limit."""
    return {"reflect": size - 1, "circular": size}.get(mode)


def check_copies(mode: str, shape: Shape, widths: Widths) -> None:
    for size, sides in zip(shape, widths, strict=True):
        limit = widest_copy(mode, size)
        require(min(sides) >= 0, f"{mode} padding cannot be negative")
        require(
            limit is None or max(sides) <= limit,
            f"{mode} padding can add at most {limit} to an axis of size {size}, not {max(sides)}",
        )


def _source(mode: str, position: int, size: int) -> int:
    if mode == "circular":
        return position % size
    if mode == "replicate":
        return min(max(position, 0), size - 1)
    if mode == "symmetric":
        return min(max(position, -1 - position), 2 * size - 1 - position)
    return min(abs(position), 2 * (size - 1) - position)


def _copied_axes(mode: str, shape: Shape, widths: Widths) -> list[tuple[int, tuple[int, ...]]]:
    return [
        (axis, tuple(_source(mode, position, size) for position in range(-before, size + after)))
        for axis, (size, (before, after)) in enumerate(zip(shape, widths, strict=True))
        if before or after
    ]


def copying_elements(mode: str, shape: Shape, widths: Widths) -> int:
    """In `fold_copies` each element has as many places as the one with the most copies."""
    if mode not in COPYING_MODES:
        return 0
    padded = [size + sum(sides) for size, sides in zip(shape, widths, strict=True)]
    copies = [1 + (sum(sides) if mode == "replicate" else sum(map(bool, sides))) for sides in widths]
    tables = (math.prod(padded) // whole * size * most for size, whole, most in zip(shape, padded, copies, strict=True))
    return max(tables) + OBJECT_ELEMENTS * sum(padded)


def pad_with_copies(x: Array, mode: str, widths: Widths) -> Array:
    for axis, sources in _copied_axes(mode, x.shape, widths):
        x = copy_along(x, axis, sources)
    return x


def fold_copies(grad: Array, mode: str, widths: Widths, shape: Shape) -> Array:
    """The gradient of `pad_with_copies`, for an input of this shape."""
    for axis, sources in _copied_axes(mode, shape, widths):
        grad = sum_copies(grad, axis, sources, shape[axis])
    return grad


def _pad_or_crop(x: Array, widths: Widths, value: float) -> Array:
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    return namespace(x).pad(x[kept], added, constant_values=value)


@register
class Pad(Op):
    """Extends x by `pad`: before and after the last axis, then the one ahead of it, and so on.

    `constant` fills with `value`, and crops where a width is negative. `reflect` mirrors about the edge
    element, `replicate` repeats it, and `circular` wraps around.
    """

    name = "pad"
    pad: tuple[Integer, ...]
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    value: Annotated[float, Field(strict=True)] = 0.0

    def widths(self, rank: int) -> Widths:
        pairs = list(zip(self.pad[::2], self.pad[1::2], strict=True))
        return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]

    def source_mode(self) -> str:
        return self.mode

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        rank, (padded, odd) = len(x.shape), divmod(len(self.pad), 2)
        require(padded and not odd, f"pad needs two numbers for each padded axis, but is {list(self.pad)}")
        require(padded <= rank, f"pad covers {padded} axes, but the input is {x}")
        widths = self.widths(rank)
        if self.mode != "constant":
            require(self.value == 0, f"{self.mode} padding takes no value")
            require(
                padded <= 3 and rank - padded in (1, 2),
                f"{self.mode} padding covers up to three axes, all but the first one or two, "
                f"but pad covers {padded} of {x}",
            )
            check_copies(self.mode, x.shape, widths)
        for size, sides in zip(x.shape, widths, strict=True):
            cropped = -sum(min(side, 0) for side in sides)
            require(cropped < size, f"pad crops all of an axis of size {size}")
        return Spec(tuple(size + sum(sides) for size, sides in zip(x.shape, widths, strict=True)), x.dtype)

    def working_elements(self, x: Spec) -> int:
        return copying_elements(self.mode, x.shape, self.widths(len(x.shape)))

    def forward(self, call: Call, x: Array) -> Array:
        if self.mode == "constant":
            return _pad_or_crop(x, self.widths(x.ndim), self.value)
        return pad_with_copies(x, self.source_mode(), self.widths(x.ndim))

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        widths = self.widths(x.ndim)
        if self.mode == "constant":
            return {"x": _pad_or_crop(grad, [(-before, -after) for before, after in widths], 0.0)}
        return {"x": fold_copies(grad, self.source_mode(), widths, x.shape)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        if 3 <= len(shape) <= 5 and rng.random() < 0.7:
            mode = rng.choice(COPYING_MODES)
            limits = [widest_copy(mode, size) for size in reversed(shape[2:]) for _ in range(2)]
            pad = [rng.randint(0, 2 if limit is None else min(limit, 2)) for limit in limits]
            return Proposal({"pad": pad, "mode": mode})
        sizes = shape[::-1][: rng.randint(1, len(shape))]
        crops = rng.random() < 0.25
        pad = [rng.randint(-1 if crops and size > 2 else 0, 2) for size in sizes for _ in range(2)]
        return Proposal({"pad": pad, "value": rng.choice([0.0, -1.5, 0.3])})


@variant("pad_axes_reversed", "the pad list is read from the first padded axis, not from the last")
class _AxesReversed(Pad):
    def widths(self, rank: int) -> Widths:
        widths, kept = super().widths(rank), rank - len(self.pad) // 2
        return widths[:kept] + widths[kept:][::-1]


@variant("pad_sides_swapped", "the widths before and after are swapped")
class _SidesSwapped(Pad):
    def widths(self, rank: int) -> Widths:
        return [(after, before) for before, after in super().widths(rank)]


@variant("reflection_repeats_edge", "the reflection repeats the edge element")
class _Symmetric(Pad):
    def source_mode(self) -> str:
        return "symmetric" if self.mode == "reflect" else self.mode


@variant("padding_gradient_dropped", "the copies in the padding pass no gradient back")
class _CopiesDetached(Pad):
    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": _pad_or_crop(grad, [(-before, -after) for before, after in self.widths(x.ndim)], 0.0)}
