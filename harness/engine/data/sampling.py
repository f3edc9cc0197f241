"""The order in which samples are drawn."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from harness.engine.data.checks import whole_number
from harness.support.shuffling import draw_from_buffer

Item = TypeVar("Item")
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None


class BatchSampler:
    """Lists of indices, one list a batch. Each pass over it is one epoch.

    A shuffled order depends on `seed` and `epoch` alone, so setting `epoch` resumes a run.
    """

    def __init__(
        self,
        size_or_indices: int | Iterable[int],
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
    ) -> None:
        self._indices: Sequence[int]
        if isinstance(size_or_indices, Iterable):
            self._indices = [whole_number("an index", index, least=0) for index in size_or_indices]
        else:
            self._indices = range(whole_number("the number of samples", size_or_indices, least=0))
        self._batch_size = whole_number("batch_size", batch_size)
        self._shuffle = shuffle
        self._drop_last = drop_last
        self._seed = whole_number("seed", seed, least=0)
        self.epoch = 0

    def __len__(self) -> int:
        return count_groups(len(self._indices), self._batch_size, self._drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        order = self._indices
        if self._shuffle:
            positions = np.random.default_rng([self._seed, self.epoch]).permutation(len(order))
            order = [order[position] for position in positions]
        self.epoch += 1
        return grouped(order, self._batch_size, self._drop_last)


def buffered_shuffle(iterable: Iterable[Item], buffer_size: int, seed: Seed) -> Iterator[Item]:
    """Shuffle a stream, which may be endless, by drawing each item at random from the next `buffer_size`."""
    return draw_from_buffer(iterable, whole_number("buffer_size", buffer_size), np.random.default_rng(seed))


def grouped(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    """Consecutive lists of `size` items. The last may be shorter, unless it is dropped."""
    group: list[Item] = []
    for item in items:
        group.append(item)
        if len(group) == size:
            yield group
            group = []
    if group and not drop_last:
        yield group


def count_groups(count: int, size: int, drop_last: bool) -> int:
    """How many lists `grouped` makes of `count` items."""
    full, left_over = divmod(count, size)
    return full + 1 if left_over and not drop_last else full
