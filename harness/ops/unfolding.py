"""A convolution's three products, as matrix products over unfolded windows."""

import functools
import itertools
import math
from typing import NamedTuple

from .arrays import Array, bilinear, follows_sums, namespace
from .specs import Shape
from .windows import Slide, Slides, batch_first, batch_last, output_sizes, taps

_ALL = slice(None)
_LONG_LINE = 512
"""Columns. A product of fewer costs more in calls than it saves in copies."""


def as_rows(x: Array, groups: int) -> Array:
    """[groups, channels, positions * batch]."""
    return batch_last(x).reshape(groups, x.shape[1] // groups, -1)


class Columns(NamedTuple):
    """Each window is a column: [groups, channels * kernel, windows * batch]. A last row of ones adds the bias."""

    array: Array

    def times(self, weight: Array, bias: Array) -> Array:
        """As rows."""
        matrix = weight.reshape(len(weight), -1)
        if bias is not None:
            matrix = namespace(weight).concatenate([matrix, bias[:, None]], axis=1)
        return matrix.reshape(len(self.array), -1, matrix.shape[1]) @ self.array

    def gradients(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        """Of a weight of this shape, and of the bias if there is one."""
        matrix = (self.array @ rows.swapaxes(1, 2)).swapaxes(1, 2).reshape(shape[0], -1)
        return matrix[:, : math.prod(shape[1:])].reshape(shape), matrix[:, -1]


class Lines(NamedTuple):
    """Columns for each line of the input, without the first axis of the kernel: [groups, lines, rows, columns].

    The windows of one line of the output are a slice of it, so what they share with the next is not copied again.
    """

    array: Array
    slide: Slide

    def times(self, weight: Array, bias: Array) -> Array:
        xp, terms = namespace(weight), math.prod(weight.shape[1:]) + (bias is not None)
        matrix = weight.swapaxes(1, 2).reshape(len(weight), self.slide.kernel, -1)
        if bias is not None:
            once = xp.pad(bias[:, None, None], ((0, 0), (0, self.slide.kernel - 1), (0, 0)))
            matrix = xp.concatenate([matrix, once], axis=2)
        matrix = matrix.reshape(len(self.array), -1, math.prod(matrix.shape[1:]))
        return bilinear(self._times, matrix, self.array, terms)

    def gradients(self, rows: Array, shape: Shape) -> tuple[Array, Array]:
        matrix = bilinear(self._gradients, self.array, rows, rows.shape[-1])
        matrix = matrix.swapaxes(1, 2).reshape(shape[0], self.slide.kernel, -1)
        of_weight = matrix[..., : math.prod(shape[1:]) // self.slide.kernel]
        return of_weight.reshape(shape[0], shape[2], shape[1], *shape[3:]).swapaxes(1, 2), matrix[:, 0, -1]

    def _windows(self, lines: Array, line: int) -> Array:
        start = line * self.slide.stride
        return lines[:, start : start + self.slide.kernel].reshape(len(lines), -1, lines.shape[-1])

    def _times(self, matrix: Array, lines: Array) -> Array:
        y = namespace(lines).empty((*matrix.shape[:2], self.slide.windows, lines.shape[-1]), dtype=lines.dtype)
        for line in range(self.slide.windows):
            y[:, :, line] = matrix @ self._windows(lines, line)
        return y.reshape(*matrix.shape[:2], -1)

    def _gradients(self, lines: Array, rows: Array) -> Array:
        rows = rows.reshape(*rows.shape[:2], self.slide.windows, -1)
        return sum(self._windows(lines, line) @ rows[:, :, line].swapaxes(1, 2) for line in range(self.slide.windows))


def _goes_by_lines(x: Array, slides: Slides, batch: int) -> bool:
    first, others = slides[0], slides[1:]
    overlaps = bool(others) and first.dilation == 1 and first.stride < first.kernel
    return overlaps and batch * math.prod(output_sizes(others)) >= _LONG_LINE and not follows_sums(x)


def unfolded(x: Array, slides: Slides, groups: int, ones: bool = False) -> Columns | Lines:
    first, batch, by_lines = slides[0], len(x), _goes_by_lines(x, slides, len(x))
    if by_lines:
        lines = (first.windows - 1) * first.stride + first.kernel
        slides = (first._replace(kernel=1, stride=1, windows=lines), *slides[1:])
    grouped = batch_last(x).reshape(groups, -1, *x.shape[2:], batch)
    kernel, (lines, *others) = math.prod(slide.kernel for slide in slides), output_sizes(slides)
    rows = grouped.shape[1] * kernel
    make = namespace(x).zeros if any(slide.is_padded for slide in slides) else namespace(x).empty
    if by_lines:
        columns = make((groups, lines, rows + ones, *others, batch), dtype=x.dtype).swapaxes(1, 2)
    else:
        columns = make((groups, rows + ones, lines, *others, batch), dtype=x.dtype)
    for tap in taps(slides):
        columns[(_ALL, slice(tap.element, rows, kernel), *tap.windows)] = grouped[(..., *tap.positions)]
    if ones:
        columns[:, rows] = 1
    if by_lines:
        return Lines(columns.swapaxes(1, 2).reshape(groups, lines, rows + ones, -1), first)
    return Columns(columns.reshape(groups, rows + ones, -1))


def spread(weight: Array, rows: Array, slides: Slides) -> Array:
    """The transpose of unfolding and multiplying by `weight`: each window adds its share to the input."""
    terms, batch = rows.shape[1] * math.prod(weight.shape[2:]), rows.shape[-1] // math.prod(output_sizes(slides))
    fold = _fold_lines if _goes_by_lines(rows, slides, batch) else _fold_columns
    return bilinear(functools.partial(fold, slides=slides, batch=batch), weight, rows, terms)


def _fold_columns(weight: Array, rows: Array, slides: Slides, batch: int) -> Array:
    """One line of the kernel at a time: the columns of all of it would be as large as the unfolded input."""
    channels, windows, width = len(rows) * weight.shape[1], output_sizes(slides), weight.shape[-1]
    lines = weight.reshape(*rows.shape[:2], weight.shape[1], -1, width)
    x = namespace(rows).zeros((channels, *(slide.size for slide in slides), batch), dtype=rows.dtype)
    for line, its_taps in itertools.groupby(taps(slides), lambda tap: tap.element // width):
        columns = lines[:, :, :, line].reshape(*rows.shape[:2], -1).swapaxes(1, 2) @ rows
        columns = columns.reshape(channels, width, *windows, batch)
        for tap in its_taps:
            x[(_ALL, *tap.positions)] += columns[(_ALL, tap.element % width, *tap.windows)]
    return batch_first(x)


def _fold_lines(weight: Array, rows: Array, slides: Slides, batch: int) -> Array:
    """One line of the input at a time. Its product also adds up the windows that overlap there."""
    xp, first, others, (groups, outputs) = namespace(rows), slides[0], slides[1:], rows.shape[:2]
    rows = xp.ascontiguousarray(rows.reshape(groups, outputs, first.windows, -1).swapaxes(1, 2))
    weight = weight.reshape(groups, outputs, weight.shape[1], first.kernel, -1).transpose((0, 2, 4, 3, 1))
    x = xp.zeros((groups * weight.shape[1], *(slide.size for slide in slides), batch), dtype=rows.dtype)
    for line in range(first.size):
        reach = line + first.before
        start, stop = max(0, (reach - first.kernel) // first.stride + 1), min(first.windows, reach // first.stride + 1)
        if start >= stop:
            continue
        meeting = weight[:, :, :, reach - start * first.stride :: -first.stride][:, :, :, : stop - start]
        terms = (stop - start) * outputs
        columns = meeting.reshape(groups, -1, terms) @ rows[:, start:stop].reshape(groups, terms, -1)
        columns = columns.reshape(len(x), -1, *output_sizes(others), batch)
        for tap in taps(others):
            x[(_ALL, line, *tap.positions)] += columns[(_ALL, tap.element, *tap.windows)]
    return batch_first(x)
