"""The sliding windows that convolution and pooling share."""

import functools
import itertools
import math
import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from .arrays import Array, namespace
from .definition import Count, Size
from .op import Op, register, require_float
from .specs import OBJECT_ELEMENTS, Shape, Spec, require

Sizes: TypeAlias = Size | tuple[Size, ...]
"""One number for all spatial axes, or one for each."""
Counts: TypeAlias = Count | tuple[Count, ...]


class Spatial(Op):
    """An op on [batch, channels, ...] with `rank` spatial axes."""

    rank: ClassVar[int]

    def each_axis(self, value: int | Shape) -> Shape:
        return value if isinstance(value, tuple) else (value,) * self.rank

    def check_layout(self, x: Spec) -> None:
        require_float(x)
        require(
            len(x.shape) == self.rank + 2,
            f"needs an input with {self.rank + 2} axes (batch, channels and {self.rank} more), but was given {x}",
        )
        for name, value in self.arguments.items():
            if isinstance(value, tuple):
                require(
                    len(value) == self.rank,
                    f"{name} must be one number or a list of {self.rank}, but is {list(value)}",
                )


def register_ranks(family: type[Spatial], stem: str, ranks: Shape = (1, 2, 3)) -> None:
    """Register `<stem>1d`, `<stem>2d` and so on. They share the family's maths and variants."""
    for rank in ranks:
        body = {"__doc__": family.__doc__, "__module__": family.__module__}
        title = f"{stem.title().replace('_', '')}{rank}d"
        op = type(title, (family,), body | {"name": f"{stem}{rank}d", "rank": rank})
        # Pickle finds a class by its name in its module.
        setattr(sys.modules[family.__module__], title, register(op))


def proposed(rng: random.Random, names: Sequence[str], axes: Sequence[Shape]) -> dict[str, object]:
    """Arguments from their values along each axis. Equal values are often written as one number."""
    return {
        name: values[0] if len(set(values)) == 1 and rng.random() < 0.7 else list(values)
        for name, values in zip(names, zip(*axes, strict=True), strict=True)
    }


class Slide(NamedTuple):
    """Windows along an axis of `size` elements. The first starts `before` elements ahead of it."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    windows: int

    @property
    def is_padded(self) -> bool:
        """Whether any window reaches outside the axis."""
        end = (self.windows - 1) * self.stride + span(self.kernel, self.dilation) - self.before
        return self.before > 0 or end > self.size

    @property
    def overlap(self) -> int:
        """The most windows that can span one position."""
        return -(-span(self.kernel, self.dilation) // self.stride)

    def members(self, window: int) -> tuple[int, ...]:
        """The positions that a window covers, without the padding."""
        start = window * self.stride - self.before
        first = start if start >= 0 else start % self.dilation
        return tuple(range(first, min(start + self.kernel * self.dilation, self.size), self.dilation))

    def reach(self, element: int) -> tuple[slice, slice] | None:
        """The windows in which this element of the kernel meets the input, and the positions it meets."""
        offset = element * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        last = min(self.windows - 1, (self.size - 1 - offset) // self.stride)
        if first > last:
            return None
        positions = slice(first * self.stride + offset, last * self.stride + offset + 1, self.stride)
        return slice(first, last + 1), positions


Slides: TypeAlias = tuple[Slide, ...]


def span(kernel: int, dilation: int) -> int:
    return dilation * (kernel - 1) + 1


def output_sizes(slides: Slides) -> Shape:
    return tuple(slide.windows for slide in slides)


def unfolded_elements(planes: int, slides: Slides) -> int:
    """Of every window side by side, of the padded input, and of the list of taps."""
    kernel = math.prod(slide.kernel for slide in slides)
    padded = math.prod((slide.windows - 1) * slide.stride + span(slide.kernel, slide.dilation) for slide in slides)
    return planes * max(kernel * math.prod(output_sizes(slides)), padded) + 4 * OBJECT_ELEMENTS * kernel


@dataclass(frozen=True, slots=True)
class Tap:
    """One element of the kernel, over all windows at once. Both indices are into batch-last arrays."""

    element: int
    windows: tuple[object, ...]
    positions: tuple[object, ...]


@functools.lru_cache(maxsize=1024)
def taps(slides: Slides) -> tuple[Tap, ...]:
    """The kernel's elements in row-major order. The slices leave padding out, so nothing is ever padded."""
    reaches = [[slide.reach(element) for element in range(slide.kernel)] for slide in slides]
    found = []
    for element, along_axes in enumerate(itertools.product(*reaches)):
        if None not in along_axes:
            windows, positions = zip(*along_axes, strict=True)
            found.append(Tap(element, (*windows, slice(None)), (*positions, slice(None))))
    return tuple(found)


def batch_last(x: Array) -> Array:
    """[channels, ..., batch] in memory, where every strided slice moves whole runs of the batch.

    It copies nothing if `x` came from `batch_first`.
    """
    return namespace(x).ascontiguousarray(x.transpose((*range(1, x.ndim), 0)))


def batch_first(x: Array) -> Array:
    return x.transpose((x.ndim - 1, *range(x.ndim - 1)))
