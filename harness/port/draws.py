"""Gives both sides the same dropout masks and the same noise."""

from collections import Counter
from typing import TypeAlias

import numpy as np

from harness.ops.arrays import HostArray

Pool: TypeAlias = dict[tuple[str, int, int], HostArray]
"""The first side's draws: by kind, by size, and by how many such came before."""


class Draws:
    """Those of one pass."""

    def __init__(self, pool: Pool | None) -> None:
        """Without a pool, each draw stays as it is."""
        self._pool = pool
        self._forward: list[tuple[str, HostArray, HostArray | None]] = []
        self.counts = Counter[tuple[str, int]]()
        self.replaced = 0
        self.redrawn = 0
        """The backward pass's draws that repeat none of the forward pass, as a checkpoint's must."""

    def kinds(self, start: str) -> list[str]:
        return sorted({kind.removeprefix(start).strip() for kind, _ in self.counts if kind.startswith(start)})

    def share(self, kind: str, own: HostArray, is_backward: bool) -> HostArray | None:
        if is_backward:
            for earlier_kind, earlier, shared in self._forward:
                if earlier_kind == kind and np.array_equal(earlier, own):
                    return shared
            self.redrawn += 1
        key = kind, own.size, self.counts[kind, own.size]
        self.counts[kind, own.size] += 1
        own, shared = own.copy(), None
        if self._pool is not None and not np.array_equal(
            first := self._pool.setdefault(key, own).reshape(own.shape), own
        ):
            shared = first
            self.replaced += 1
        self._forward.append((kind, own, shared))
        return shared
