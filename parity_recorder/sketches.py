"""Small linear stand-ins for large tensors. The distance between two sketches estimates that between their tensors."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .dtypes import widened

PROBES = 2
_BLOCK = 1 << 16
"""Elements that are widened and projected while they are in the cache."""


@functools.lru_cache(64)
def _probes(size: int) -> Any:
    """Every release of NumPy keeps this generator's stream, and a saved recording relies on that."""
    return np.random.RandomState(0).standard_normal((size, PROBES)) / np.sqrt(PROBES)


def projections(matrix: Any, of_columns: bool = True) -> tuple[Any, Any]:
    """Each row, and each column, projected on the same fixed vectors. A transposed matrix swaps the two."""
    height, width = matrix.shape
    rows, columns = np.empty((height, PROBES)), np.zeros((PROBES, width))
    stride = max(1, _BLOCK // max(width, 1))
    with np.errstate(all="ignore"):
        for start in range(0, height, stride):
            block = widened(matrix[start : start + stride])
            rows[start : start + stride] = block @ _probes(width)
            if of_columns:
                columns += _probes(height)[start : start + stride].T @ block
    return rows, columns.T if of_columns else None


def row_sketch(array: Any) -> Any:
    """A point for each vector along the last axis. However a batch is cut up or ordered, it gives the same points."""
    return projections(
        array.reshape(-1, array.shape[-1]) if array.ndim and array.size else array.reshape(-1, 1), False
    )[0]


def weight_sketch(array: Any) -> tuple[Any, Any]:
    """Of the slices along its first axis and, for a matrix, along its second. A vector stands for itself."""
    array = np.squeeze(array)
    if array.ndim < 2 or not array.size:
        return np.array(widened(array)).reshape(-1, 1), None
    return projections(array.reshape(len(array), -1), array.ndim == 2)
