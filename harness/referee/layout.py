"""Lays recorded tensors out in memory as the kernels do. Every pass over two layouts at once is slow."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from harness.graph import Node, Trace
from harness.ops.arrays import Array
from harness.ops.windows import Spatial, batch_first

_LARGE = 1 << 15
_BLOCK = 504
"""Columns transposed at a time. They stay in the cache, and their rows do not share its sets as 512 would."""


def for_windows(trace: Trace, nodes: Iterable[Node]) -> Trace:
    """Convolution and pooling keep the batch innermost. What they read and write is rearranged once, here."""
    paths = {path for node in nodes if isinstance(node.op, Spatial) for path in (node.name, *node.inputs)}

    def rearranged(arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {path: _batch_innermost(array) if path in paths else array for path, array in arrays.items()}

    if not paths:
        return trace
    return dataclasses.replace(trace, values=rearranged(trace.values), gradients=rearranged(trace.gradients))


def laid_out_like(value: Array, got: Array) -> Array:
    if got.size < _LARGE or np.array_equal(np.argsort(value.strides), np.argsort(got.strides)):
        return got
    copy = np.empty_like(value, got.dtype)
    copy[...] = got
    return copy


def _batch_innermost(array: Array) -> Array:
    if not isinstance(array, np.ndarray) or array.size < _LARGE or not array.flags.c_contiguous:
        return array
    rows = array.reshape(len(array), -1)
    columns = np.empty(rows.shape[::-1], array.dtype)
    for start in range(0, len(columns), _BLOCK):
        columns[start : start + _BLOCK] = rows[:, start : start + _BLOCK].copy().T
    return batch_first(columns.reshape(*array.shape[1:], -1))
