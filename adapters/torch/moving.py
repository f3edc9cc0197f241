"""Aten calls that the catalogue lacks, but that only move elements. They are read as lookups and scatters."""

import math
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError

from .aten import Use

MOVES = (
    "as_strided as_strided_scatter channel_shuffle diagonal diagonal_scatter hstack rot90 select_scatter "
    "slice_scatter tensor_split unfold vstack"
)


def _flat(use: Use, node: Any) -> str:
    return use.add("reshape", use.cast(node, use.output_dtype), shape=[-1])


def read_moves(use: Use) -> str:
    """The call is made again on the elements' numbers, which shows where each one goes."""
    sources = list(dict.fromkeys(use.tensors()))
    flat = [_flat(use, node) for node in sources]
    joined = flat[0] if len(flat) == 1 else use.add("cat", *flat)
    return use.add("index", joined, use.constant("positions", use.renumbered(sources)))


def read_index_copy(use: Use) -> str:
    x, dim, index, source = use.arguments.values()
    shape = [1] * use.output.ndim
    shape[dim] = -1
    size = use.shape(x)
    size[dim] = math.prod(use.shape(index))
    spread = use.expanded(use.add("reshape", index, shape=shape), size)
    if use.context.is_node(source):
        return use.add("scatter", x, spread, use.expanded(source, size), dim=dim)
    return use.add("scatter", x, spread, dim=dim, value=source)


def indexed(use: Use, x: Any, rank: int, indices: list[Any]) -> str:
    """`x[indices]`, where None stands for a whole axis."""
    axes, given = list[int](), list[Any]()
    axis = 0
    for index in indices:
        parts = [] if index is None else [index]
        if index is not None and use.dtype(index) == "bool":
            if use.context.is_variable(index):
                raise UnsupportedError("a computed mask, which makes the shape depend on the values")
            parts = [use.constant("positions", each) for each in np.nonzero(use.context.value(index).numpy())]
        axes += range(axis, axis + len(parts))
        given += parts
        axis += len(parts) or 1
    if axes == list(range(axes[0], axes[-1] + 1)):
        return use.add("index", x, *given, dim=axes[0])
    # Indices that stand apart put their axes first.
    others = [axis for axis in range(rank) if axis not in axes]
    return use.add("index", use.add("permute", x, dims=axes + others), *given)


def read_index_put(use: Use) -> str:
    x, indices, values, accumulate = use.arguments.values()
    shape, mask = use.shape(x), indices[0]
    is_masked = len(indices) == 1 and use.dtype(mask) == "bool"
    if is_masked and len(use.shape(values)) <= len(shape) - len(use.shape(mask)):
        spread = use.add("reshape", mask, shape=[*use.shape(mask), *[1] * (len(shape) - len(use.shape(mask)))])
        return use.add("where", spread, use.add("add", x, values) if accumulate else values, x)
    numbers = use.constant("positions", np.arange(math.prod(shape)).reshape(shape))
    places = indexed(use, numbers, len(shape), indices)
    size = use.shape(places) or [1]
    terms = use.expanded(use.add("reshape", values, shape=use.shape(values)[-len(size) :]), size)
    flat = _flat(use, x), use.add("reshape", places, shape=[-1]), _flat(use, terms)
    return use.add("reshape", use.add("scatter_add" if accumulate else "scatter", *flat, dim=0), shape=shape)
