"""Samples become batches, and batches go to places."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from harness.engine.data.datasets import Dataset
from harness.engine.data.sampling import count_groups, grouped
from harness.engine.place import Place, to_host
from harness.errors import InputError
from harness.ops.arrays import Array, HostArray
from harness.ops.dtypes import float_dtype

# An array, a tuple of arrays or a dict of arrays: the form of a sample, and of a batch's data.
Fields: TypeAlias = Any
Places: TypeAlias = str | Place | Sequence[str | Place]


@dataclass(frozen=True, eq=False)
class Batch:
    """Stacked samples on one place. It indexes and unpacks as `data` does, which has a sample's structure."""

    data: Fields
    place: Place

    def __getitem__(self, key: Any) -> Array:
        return self.data[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self.data

    def __len__(self) -> int:
        return len(self.data)

    def keys(self) -> Iterable[str]:
        """The names of a batch of dicts, so that `dict(batch)` and `model(**batch)` work."""
        return list(self.data.keys())


class Distributor:
    """Deals batches to places: a `Batch` a step for a bare place, a list of them for a list of places."""

    def __init__(self, places: Places, drop_last: bool) -> None:
        listed = [places] if isinstance(places, str) or not isinstance(places, Sequence) else places
        if not listed:
            raise InputError("a loader needs at least one place")
        self._as_lists = listed is places
        self._places = [Place.parse(place) for place in listed]
        self._drop_last = drop_last

    def count_steps(self, batches: int) -> int:
        return count_groups(batches, len(self._places), self._drop_last)

    def deal(self, source: Generator[Fields, None, None]) -> Generator[Any, None, None]:
        # Closed by hand: a traceback that the caller keeps would keep the source's workers alive.
        with contextlib.closing(source):
            for group in grouped(source, len(self._places), self._drop_last):
                batches = [
                    Batch(_map_fields(place.put, fields), place)
                    for place, fields in zip(self._places, group, strict=False)
                ]
                yield batches if self._as_lists else batches[0]


def load_batch(dataset: Dataset, indices: Iterable[int]) -> Fields:
    return collate([snapshot(dataset[index]) for index in indices])


def snapshot(sample: object) -> Fields:
    """The sample as host arrays. They are copies, since a source may fill one buffer again and again."""
    return _map_fields(_copy_numbers, sample)


def collate(samples: Sequence[Fields]) -> Fields:
    """Stack snapshots along a new first axis. Nothing is padded, and no dtype is promoted."""
    if not samples:
        raise InputError("a batch needs at least one sample")
    first = samples[0]
    expected = _map_fields(_layout, first)
    for position, sample in enumerate(samples):
        if _map_fields(_layout, sample) != expected:
            raise InputError(
                f"the samples of a batch must agree in structure, dtype and shape: its sample {position} "
                f"is {_map_fields(_describe, sample)}, but its sample 0 is {_map_fields(_describe, first)}"
            )
    if isinstance(first, dict):
        return {name: np.stack([sample[name] for sample in samples]) for name in first}
    if isinstance(first, tuple):
        return tuple(np.stack(column) for column in zip(*samples, strict=True))
    return np.stack(samples)


def _map_fields(function: Callable[[Any], object], fields: Fields) -> Fields:
    if isinstance(fields, Mapping):
        return {name: function(value) for name, value in fields.items()}
    if isinstance(fields, tuple):
        return tuple(function(value) for value in fields)
    return function(fields)


def _copy_numbers(value: object) -> HostArray:
    problem = "a sample must be an array of numbers, or a flat tuple or dict of such arrays"
    try:
        array = np.array(to_host(value))
    except (TypeError, ValueError) as error:
        raise InputError(f"{problem}; found a {type(value).__name__} that makes no array") from error
    if array.dtype.kind not in "biufc" and float_dtype(array) is None:
        raise InputError(f"{problem}; found a {type(value).__name__} of dtype {array.dtype}")
    return array


def _layout(array: HostArray) -> list[object]:
    return [array.dtype, array.shape]


def _describe(array: HostArray) -> str:
    return f"{array.dtype}{list(array.shape)}"
