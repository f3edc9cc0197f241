"""Batches from Paddle's own loader."""

from collections.abc import Iterator, Sequence
from typing import Any

import paddle

from harness.adapter import Epoch, Job, Samples

from .tensors import place_of


class _Indexed(paddle.io.Dataset):  # type: ignore[misc]
    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        return self._samples[index]


class _Streamed(paddle.io.IterableDataset):  # type: ignore[misc]
    def __init__(self, samples: Samples, order: Sequence[int]) -> None:
        self._samples, self._order = samples, order

    def __iter__(self) -> Iterator[Any]:
        return (self._samples[index] for index in self._order)


def _batches(loader: Any) -> Iterator[Any]:
    batches = iter(loader)
    try:
        yield from batches
    finally:
        # An epoch that is left early would keep its thread and its workers.
        batches._try_shutdown_all()


def epoch(job: Job, samples: Samples, order: Sequence[int]) -> Epoch:
    settings, place = job.stage.loader, place_of(job.device)
    assert settings
    batching = {"batch_size": settings.batch_size, "drop_last": settings.drop_last}
    if settings.kind == "generator":
        stream = _Streamed(samples, order)
        loader = paddle.io.DataLoader(stream, places=place, prefetch_factor=settings.capacity, **batching)
        return Epoch(_batches(loader))
    sampler = paddle.io.BatchSampler(sampler=order, **batching)
    loader = paddle.io.DataLoader(_Indexed(samples), places=place, batch_sampler=sampler, num_workers=settings.workers)
    return Epoch(_batches(loader), len(loader))
