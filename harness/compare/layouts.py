"""How the axes of one tensor lie in another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray

from .maths import distance, norm

_MOST_AXES = 5
_SAMPLE = 512


@dataclass(frozen=True)
class Layout:
    """Reshape to `split`, permute the axes, then reshape to `shape`."""

    split: tuple[int, ...]
    axes: tuple[int, ...]
    shape: tuple[int, ...]

    def view(self, values: HostArray) -> HostArray:
        return values.reshape(self.split).transpose(self.axes)

    def apply(self, values: HostArray) -> HostArray:
        return self.view(values).reshape(self.shape)

    def undo(self, values: HostArray, shape: tuple[int, ...]) -> HostArray:
        permuted = values.reshape([self.split[axis] for axis in self.axes])
        return permuted.transpose(np.argsort(self.axes)).reshape(shape)


def _layouts(source: tuple[int, ...], target: tuple[int, ...]) -> Iterator[Layout]:
    long_source, long_target = (tuple(size for size in shape if size > 1) for shape in (source, target))
    if max(len(long_source), len(long_target)) > _MOST_AXES:
        return
    if len(long_source) >= len(long_target):
        for axes in itertools.permutations(range(len(long_source))):
            if _merges_into([long_source[axis] for axis in axes], long_target):
                yield Layout(long_source, axes, target)
    else:
        for order in itertools.permutations(range(len(long_target))):
            split = tuple(long_target[axis] for axis in order)
            if _merges_into(list(split), long_source):
                yield Layout(split, tuple(np.argsort(order).tolist()), target)


def _merges_into(sizes: list[int], merged: tuple[int, ...]) -> bool:
    return set(itertools.accumulate(merged, int.__mul__)) <= set(itertools.accumulate(sizes, int.__mul__))


def nearest_layout(expected: HostArray, value: HostArray) -> Layout | None:
    """The arrangement of `expected` that is nearest to `value`, or None if their sizes differ."""
    if expected.size != value.size:
        return None
    best = Layout((expected.size,), (0,), value.shape)
    positions = np.random.default_rng(0).integers(max(value.size, 1), size=min(value.size * 4, _SAMPLE))
    sample = value.flat[positions]
    least = distance(sample, expected.flat[positions])
    if least > 1e-4 * norm(sample):
        for layout in _layouts(expected.shape, value.shape):
            error = distance(sample, layout.view(expected).flat[positions])
            if error < 0.7 * least:
                best, least = layout, error
    return best
