"""How far apart two tensors are, and how the axes of one lie in the other."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray

UNIT = 2.0**-24
"""The unit roundoff of float32."""
MASKED = -1e8
"""At or below this, a value is one of the ways to write minus infinity in a mask."""
_MOST_AXES = 5
_SAMPLE = 512


def _rms(values: HostArray) -> float:
    flat = values.astype(np.float64, copy=False).ravel()
    return math.sqrt(float(flat @ flat) / flat.size) if flat.size else 0.0


def _is_ordinary(values: HostArray) -> HostArray:
    ordinary: HostArray = (values > MASKED) & (values < np.inf)
    return ordinary


def magnitude(values: HostArray) -> float:
    """The root mean square of the elements that are finite and not masked."""
    size = _rms(values)
    return size if size < 1e3 else _rms(values[_is_ordinary(values)])


def distance(value: HostArray | None, expected: HostArray | None) -> float:
    """The root mean square of the difference. None, a missing gradient, counts as zeros."""
    if value is None or expected is None:
        present = expected if value is None else value
        return 0.0 if present is None else distance(np.zeros_like(present), present)
    if value.shape != expected.shape:
        return math.inf
    difference = np.subtract(value, expected, dtype=np.float64)
    error = _rms(difference)
    if error < 1e-3:
        return error
    alike = (value == expected) | (np.isnan(value) & np.isnan(expected))
    error = _rms(np.where(alike | ((value <= MASKED) & (expected <= MASKED)), 0.0, difference))
    return math.inf if math.isnan(error) else error


def ratio(error: float, allowance: float) -> float:
    return error / allowance if allowance else (math.inf if error else 0.0)


@dataclass(frozen=True)
class Layout:
    """Reshape to `split`, permute the axes, then reshape to `shape`."""

    split: tuple[int, ...]
    axes: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def is_permuted(self) -> bool:
        moved = [axis for axis in self.axes if self.split[axis] > 1]
        return moved != sorted(moved)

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
    if least > 1e-4 * magnitude(sample):
        for layout in _layouts(expected.shape, value.shape):
            error = distance(sample, layout.view(expected).flat[positions])
            if error < 0.7 * least:
                best, least = layout, error
    return best
