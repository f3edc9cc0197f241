"""Gives both sides the same dropout masks and the same noise."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from harness.ops.arrays import HostArray

_FEWEST = 8
"""Masks that keep and drop this many elements are not equal by chance."""


@dataclass
class SharedDraws:
    """The first side's draws: by kind, by size, and by how many such came before."""

    draws: dict[tuple[str, int, int], HostArray] = field(default_factory=dict)
    keeps_high: bool | None = None
    """For a mask that one side makes from uniform numbers: whether it keeps the high ones, or the low."""

    def take(self, kind: str, own: HostArray, position: int) -> HostArray:
        key = kind, own.size, position
        if key not in self.draws:
            made = None if self.keeps_high is None else self._converted(kind, own.ravel(), position)
            self.draws[key] = own if made is None else made
        return self.draws[key].reshape(own.shape)

    def _converted(self, kind: str, own: HostArray, position: int) -> HostArray | None:
        """A mask from the other side's uniform numbers, or such numbers from its mask."""
        for (other, size, at), values in self.draws.items():
            if (size, at) == (own.size, position) and {other.split()[0], kind.split()[0]} == {"mask", "uniform"}:
                kept, values = float((kind if other == "uniform" else other).split()[1]), values.ravel()
                if other == "uniform":
                    return np.asarray(values >= 1 - kept if self.keeps_high else values < kept)
                low = np.where(values, kept * own, kept + (1 - kept) * own)
                return np.asarray(1 - low if self.keeps_high else low)
        return None


class Draws:
    """Those of one pass."""

    def __init__(self, pool: SharedDraws | None) -> None:
        """Without a pool, each draw stays as it is."""
        self._pool = pool
        self._earlier: list[tuple[str, HostArray, HostArray | None]] = []
        self.counts = Counter[tuple[str, int]]()
        self.replaced = 0
        self.redrawn = 0
        """The backward pass's draws that repeat none of the forward pass, as a checkpoint's must."""
        self.repeated = 0
        """The forward pass's draws that repeat an earlier one, as after seeding again."""

    def kinds(self, start: str) -> list[str]:
        return sorted({kind.removeprefix(start).strip() for kind, _ in self.counts if kind.startswith(start)})

    def share(self, kind: str, own: HostArray, is_backward: bool) -> HostArray | None:
        is_telling = own.size >= _FEWEST and (own.dtype != bool or _FEWEST <= own.sum() <= own.size - _FEWEST)
        for other, earlier, shared in self._earlier if is_backward or is_telling else ():
            if other == kind and np.array_equal(earlier, own):
                self.repeated += not is_backward
                return shared
        self.redrawn += is_backward
        own, shared = own.copy(), None
        first = self._pool.take(kind, own, self.counts[kind, own.size]) if self._pool else own
        self.counts[kind, own.size] += 1
        if not np.array_equal(first, own):
            shared = first
            self.replaced += 1
        self._earlier.append((kind, own, shared))
        return shared
