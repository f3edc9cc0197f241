"""Map-style datasets: a length, and a sample for each index."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from harness.errors import InputError


@runtime_checkable
class Dataset(Protocol):
    """A sample is an array, a tuple of arrays or a dict of arrays. A number counts as an array."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class ArrayDataset:
    """The rows of arrays. One array gives bare rows, several give tuples, and named ones give dicts."""

    def __init__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> None:
        if bool(arrays) == bool(named):
            raise InputError("ArrayDataset needs one or more arrays, either all named or all unnamed")
        self._names = tuple(named)
        self._arrays = [np.asarray(array) for array in arrays or named.values()]
        shapes = [array.shape for array in self._arrays]
        if not all(shape and shape[:1] == shapes[0][:1] for shape in shapes):
            raise InputError(f"ArrayDataset needs arrays with the same number of rows, not shapes {shapes}")

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int, /) -> Any:
        rows = tuple(array[index] for array in self._arrays)
        if self._names:
            return dict(zip(self._names, rows, strict=True))
        return rows if len(rows) > 1 else rows[0]
