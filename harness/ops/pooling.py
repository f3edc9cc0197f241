"""The windows of pooling: sliding ones of a given size, and adaptive ones of a given number."""

import functools
import math
import random

import numpy as np

from .definition import variant
from .regions import Regions
from .specs import OBJECT_ELEMENTS, Proposal, Shape, Spec, require
from .windows import Counts, Sizes, Slide, Slides, Spatial, output_sizes, proposed, span, unfolded_elements

LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


@functools.lru_cache(maxsize=256)
def _sliding_regions(slides: Slides) -> Regions:
    members = tuple(tuple(map(slide.members, range(slide.windows))) for slide in slides)
    return Regions(tuple(slide.size for slide in slides), members)


@functools.lru_cache(maxsize=256)
def _bounded_regions(sizes: Shape, bounds: tuple[tuple[range, ...], ...]) -> Regions:
    return Regions(sizes, tuple(tuple(map(tuple, along)) for along in bounds))


class Pool(Spatial):
    def lowest(self) -> float:
        """What a maximum starts from."""
        return -math.inf

    def regions(self, shape: Shape) -> Regions:
        raise NotImplementedError

    def table_widths(self, shape: Shape) -> list[tuple[int, int]]:
        """Along each axis, the most members of all windows together, and the most readers of all positions."""
        raise NotImplementedError

    def working_elements(self, x: Spec) -> int:
        members, readers = zip(*self.table_widths(x.shape), strict=True)
        gathered = max(math.prod(members), math.prod(readers))
        return (math.prod(x.shape[:2]) + 1) * gathered + OBJECT_ELEMENTS * max(sum(members), sum(readers))


class SlidingPool(Pool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Counts = 0
    ceil_mode: bool = False

    def dilations(self) -> Shape:
        return self.each_axis(1)

    def count_windows(self, size: int, extent: int, stride: int, padding: int) -> int:
        travel = size + 2 * padding - extent
        if not self.ceil_mode:
            return travel // stride + 1
        windows = -(-travel // stride) + 1
        return windows - 1 if (windows - 1) * stride >= size + padding else windows

    def slides(self, shape: Shape) -> Slides:
        arguments = map(self.each_axis, (self.kernel_size, self.stride or self.kernel_size, self.padding))
        slides = []
        for size, kernel, stride, padding, dilation in zip(shape[2:], *arguments, self.dilations(), strict=True):
            windows = self.count_windows(size, span(kernel, dilation), stride, padding)
            slides.append(Slide(size, kernel, stride, dilation, padding, windows))
        return tuple(slides)

    def regions(self, shape: Shape) -> Regions:
        return _sliding_regions(self.slides(shape))

    def table_widths(self, shape: Shape) -> list[tuple[int, int]]:
        return [
            (slide.windows * slide.kernel, slide.size * min(slide.windows, slide.kernel, slide.overlap))
            for slide in self.slides(shape)
        ]

    def working_elements(self, x: Spec) -> int:
        return super().working_elements(x) + unfolded_elements(0, self.slides(x.shape))

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        slides = self.slides(x.shape)
        for slide in slides:
            require(2 * slide.before <= slide.kernel, "the padding must be at most half of kernel_size")
            require(slide.windows >= 1, f"the window is larger than the padded input, {x}")
            if slide.dilation > slide.size:
                leading = range(min(slide.windows, slide.before))
                require(all(map(slide.members, leading)), f"a dilated window covers only the padding of {x}")
        return Spec((*x.shape[:2], *output_sizes(slides)), x.dtype)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != cls.rank + 2:
            return None
        kernels = [rng.randint(1, min(size, 4)) for size in shape[2:]]
        axes = [(kernel, rng.randint(1, 3), rng.randint(0, kernel // 2)) for kernel in kernels]
        arguments = proposed(rng, ("kernel_size", "stride", "padding"), axes)
        if rng.random() < 0.25:
            del arguments["stride"]
        return Proposal(arguments | {"ceil_mode": rng.random() < 0.5})


class AdaptivePool(Pool):
    output_size: Sizes

    def window(self, output: int, outputs: int, size: int) -> range:
        return range(output * size // outputs, -(-(output + 1) * size // outputs))

    def regions(self, shape: Shape) -> Regions:
        bounds = tuple(
            tuple(self.window(output, outputs, size) for output in range(outputs))
            for size, outputs in zip(shape[2:], self.each_axis(self.output_size), strict=True)
        )
        return _bounded_regions(shape[2:], bounds)

    def table_widths(self, shape: Shape) -> list[tuple[int, int]]:
        def widest(size: int, parts: int) -> int:
            return -(-size // parts) + bool(size % parts)

        axes = zip(shape[2:], self.each_axis(self.output_size), strict=True)
        return [(outputs * widest(size, outputs), size * widest(outputs, size)) for size, outputs in axes]

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        return Spec((*x.shape[:2], *self.each_axis(self.output_size)), x.dtype)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) != cls.rank + 2:
            return None
        return Proposal(proposed(rng, ("output_size",), [(rng.randint(1, size + 1),) for size in shape[2:]]))


@variant("ceil_mode_empty_window", "ceil_mode keeps a last window that starts beyond the input")
class _EmptyLastWindow(SlidingPool):
    def lowest(self) -> float:
        return LOWEST_FLOAT32 if self.ceil_mode else super().lowest()

    def count_windows(self, size: int, extent: int, stride: int, padding: int) -> int:
        if not self.ceil_mode:
            return super().count_windows(size, extent, stride, padding)
        return -((extent - size - 2 * padding) // stride) + 1


@variant("adaptive_windows_fixed", "adaptive windows have one size and one stride")
class _FixedWindows(AdaptivePool):
    def window(self, output: int, outputs: int, size: int) -> range:
        stride = size // outputs
        return range(output * stride, size - (outputs - 1 - output) * stride)
