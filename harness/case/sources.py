"""Where the values of an input or a weight come from."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from harness.ops.arrays import HostArray
from harness.ops.specs import Shape


def seeded(seed: int, name: str, *counters: int) -> np.random.Generator:
    """A stream of its own for each name, so that editing one part of a case leaves the other values alone."""
    return np.random.default_rng([seed, int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]), *counters])


@dataclass(frozen=True, kw_only=True)
class Source:
    dtype: str
    scale: float = 1
    offset: float = 0

    def draw(self, rng: np.random.Generator, shape: Shape, batch: int) -> HostArray:
        """The value at the given place in the stream of batches."""
        return self.finish(self._raw(rng, shape, batch))

    def sample(self, rng: np.random.Generator, shape: Shape, index: int) -> HostArray:
        """One sample of a dataset. `shape` has no batch axis."""
        return self.draw(rng, shape, index)

    def possible(self) -> HostArray:
        """Values that an integer source can give, its extremes among them."""
        raise NotImplementedError

    def finish(self, raw: ArrayLike) -> HostArray:
        if (self.scale, self.offset) != (1, 0):
            raw = np.asarray(raw, dtype=np.float64) * self.scale + self.offset
        return np.array(raw, dtype=self.dtype, order="C")

    def _raw(self, rng: np.random.Generator, shape: Shape, batch: int) -> HostArray:
        raise NotImplementedError


@dataclass(frozen=True)
class Random(Source):
    kind: Literal["normal", "uniform", "integers", "true"]
    first: float
    """The mean, the low end, or the chance of true."""
    second: float = 0
    """The standard deviation, or the high end."""

    def _raw(self, rng: np.random.Generator, shape: Shape, batch: int) -> HostArray:
        if self.kind == "true":
            return rng.random(shape) < self.first
        if self.kind == "integers":
            return rng.integers(int(self.first), int(self.second), shape)
        drawn: HostArray = getattr(rng, self.kind)(self.first, self.second, shape)
        return drawn

    def possible(self) -> HostArray:
        return self.finish([self.first, self.second - 1])


@dataclass(frozen=True, eq=False)
class Fixed(Source):
    values: HostArray

    def _raw(self, rng: np.random.Generator, shape: Shape, batch: int) -> HostArray:
        return np.broadcast_to(self.values, shape)

    def possible(self) -> HostArray:
        return self.finish(self.values)


@dataclass(frozen=True, eq=False)
class Rows:
    """Data that many cases may share, and what is known of it. It is read in pieces, since it may be large."""

    values: HostArray

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)

    def _pieces(self) -> list[HostArray]:
        return np.array_split(self.values.ravel("K"), 1 + self.values.size // (1 << 22))

    @functools.cached_property
    def distinct(self) -> HostArray:
        return np.unique(np.concatenate([np.unique(piece) for piece in self._pieces()]))

    @functools.cached_property
    def is_whole(self) -> bool:
        pieces = self._pieces() if self.values.dtype.kind == "f" else []
        return all(np.all(np.isfinite(piece) & (piece == np.floor(piece))) for piece in pieces)

    @functools.cached_property
    def extremes(self) -> HostArray:
        """The least and the greatest finite value, if there are any."""
        finite = (piece[np.isfinite(piece)] if piece.dtype.kind == "f" else piece for piece in self._pieces())
        ends = np.sort([end for piece in finite if piece.size for end in (piece.min(), piece.max())])
        return ends[[0, -1]] if ends.size else ends


@dataclass(frozen=True, eq=False)
class Table(Source):
    """Rows that are taken in order, starting over at the end."""

    rows: Rows
    batch_size: int

    def _raw(self, rng: np.random.Generator, shape: Shape, batch: int) -> HostArray:
        rows = self.rows.values
        return rows[(batch * self.batch_size + np.arange(shape[0])) % len(rows)].reshape(shape)

    def sample(self, rng: np.random.Generator, shape: Shape, index: int) -> HostArray:
        return self.finish(self.rows.values[index % len(self.rows.values)].reshape(shape))

    def possible(self) -> HostArray:
        return self.finish(self.rows.distinct)
