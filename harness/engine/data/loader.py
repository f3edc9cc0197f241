"""Batches from a map-style dataset, loaded here or in worker processes."""

import sys
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

from harness.engine.data.batches import Distributor, Places, load_batch
from harness.engine.data.checks import whole_number
from harness.engine.data.datasets import Dataset
from harness.engine.data.pool import load_in_workers
from harness.engine.data.sampling import BatchSampler
from harness.engine.data.worker import Task
from harness.errors import InputError, unknown_name

_START_METHODS = ("fork", "spawn")
_DEFAULT_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@runtime_checkable
class IndexLists(Protocol):
    """What a loader needs of a batch sampler."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Iterable[int]]: ...


class DataLoader:
    """Each pass is one epoch, in the sampler's order whatever the number of workers.

    `prefetch` is how many batches each worker may be ahead.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        *,
        batch_sampler: IndexLists | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        workers: int = 0,
        places: Places = "cpu",
        prefetch: int = 2,
        start_method: str = _DEFAULT_START_METHOD,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise InputError("a dataset needs __len__ and __getitem__; for a stream, use GeneratorLoader")
        if batch_sampler is None:
            size = whole_number("batch_size", batch_size)
            batch_sampler = BatchSampler(len(dataset), size, shuffle, drop_last, seed)
        elif batch_size is not None or shuffle:
            raise InputError("batch_sampler decides the batches, so leave out batch_size and shuffle")
        elif not isinstance(batch_sampler, IndexLists):
            raise InputError("batch_sampler must have a length and give lists of indices")
        if start_method not in _START_METHODS:
            raise InputError(unknown_name("start method", start_method, _START_METHODS))
        self.dataset = dataset
        self.batch_sampler = batch_sampler
        self._seed = whole_number("seed", seed, least=0)
        self._workers = whole_number("workers", workers, least=0)
        self._prefetch = whole_number("prefetch", prefetch)
        self._start_method = start_method
        self._distributor = Distributor(places, drop_last)
        self._passes = 0

    def __len__(self) -> int:
        """The steps in one pass. With several places, a step takes a batch for each."""
        return self._distributor.count_steps(len(self.batch_sampler))

    def __iter__(self) -> Generator[Any, None, None]:
        # A sampler's own count wins, so that setting it also resumes the workers' random numbers.
        epoch = self.batch_sampler.epoch if isinstance(self.batch_sampler, BatchSampler) else self._passes
        self._passes += 1
        index_lists = iter(self.batch_sampler)
        if not self._workers:
            return self._distributor.deal(load_batch(self.dataset, indices) for indices in index_lists)
        tasks = (Task(list(indices), (self._seed, epoch, number)) for number, indices in enumerate(index_lists))
        return self._distributor.deal(
            load_in_workers(self.dataset, tasks, self._workers, self._prefetch, self._start_method)
        )
