"""Outputs that each read a set of input positions: pooling windows, padding and nearest neighbours."""

import functools
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .arrays import Array, namespace
from .specs import Shape

Members: TypeAlias = tuple[tuple[int, ...], ...]
"""For each output along an axis, the input positions that it reads."""


@dataclass(frozen=True, eq=False)
class Regions:
    """A box of positions for each output, over trailing axes of these `sizes`."""

    sizes: Shape
    members: tuple[Members, ...]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.members))

    @functools.cached_property
    def table(self) -> Array:
        """[*shape, members]: flat positions in row-major order. One past the end fills out short regions."""
        flat, absent = np.zeros((1, 1), dtype=np.int64), np.zeros((1, 1), dtype=bool)
        for size, members in zip(self.sizes, self.members, strict=True):
            along = np.full((len(members), max(1, *map(len, members))), -1)
            for output, positions in enumerate(members):
                along[output, : len(positions)] = positions
            outputs = len(flat) * len(along)
            flat = (flat[:, None, :, None] * size + along[:, None, :]).reshape(outputs, -1)
            absent = (absent[:, None, :, None] | (along[:, None, :] < 0)).reshape(outputs, -1)
        return np.where(absent, math.prod(self.sizes), flat).reshape(*self.shape, -1)

    @functools.cached_property
    def transposed(self) -> "Regions":
        """For each input position, the outputs that read it."""
        readers = []
        for size, members in zip(self.sizes, self.members, strict=True):
            along: list[list[int]] = [[] for _ in range(size)]
            for output, positions in enumerate(members):
                for position in positions:
                    along[position].append(output)
            readers.append(tuple(map(tuple, along)))
        return Regions(self.shape, tuple(readers))

    def gather(self, x: Array, fill: float) -> Array:
        """[..., *sizes] to [..., *shape, members]."""
        xp = namespace(x)
        leading = x.shape[: -len(self.sizes)]
        filler = xp.full((*leading, 1), fill, dtype=x.dtype)
        flat = xp.concatenate([x.reshape(*leading, -1), filler], axis=-1)
        return xp.take(flat, xp.asarray(self.table), axis=-1)

    def total(self, x: Array) -> Array:
        gathered = self.gather(x, 0.0)
        return gathered[..., 0] if gathered.shape[-1] == 1 else gathered.sum(axis=-1)


@functools.lru_cache(maxsize=256)
def _copies(size: int, sources: tuple[int, ...]) -> Regions:
    return Regions((size,), (tuple((source,) for source in sources),))


def copy_along(x: Array, axis: int, sources: tuple[int, ...]) -> Array:
    xp = namespace(x)
    return xp.take(x, xp.asarray(sources), axis=axis)


def sum_copies(grad: Array, axis: int, sources: tuple[int, ...], size: int) -> Array:
    """The gradient of `copy_along`, for an input with `size` elements on that axis."""
    return _copies(size, sources).transposed.total(grad.swapaxes(axis, -1)).swapaxes(axis, -1)
