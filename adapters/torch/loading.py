"""Batches from PyTorch's own loader."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from harness.adapter import Epoch, Loader, Samples

from .tensors import to_tensor


def _collated(samples: Sequence[Sequence[Any]]) -> Any:
    """PyTorch's own collation takes no bfloat16 array."""
    return torch.utils.data.default_collate([[to_tensor(field, "cpu") for field in sample] for sample in samples])


def epoch(settings: Loader, samples: Samples, order: Sequence[int]) -> Epoch:
    class Stream(torch.utils.data.IterableDataset):  # type: ignore[misc]
        def __iter__(self) -> Iterator[Any]:
            return (samples[index] for index in order)

    is_map = settings.kind == "map"
    loader = torch.utils.data.DataLoader(
        samples if is_map else Stream(),
        batch_size=settings.batch_size,
        sampler=order if is_map else None,
        drop_last=settings.drop_last,
        num_workers=settings.workers,
        collate_fn=_collated,
    )
    return Epoch((batch for batch in loader), len(loader) if is_map else None)
