"""Cuts or lengthens the axes of a document's inputs, for shrinking and sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from harness.ops.specs import Shape

from .flat import Plain, plain

Axis: TypeAlias = tuple[str, int]
"""An input, and one of its axes."""


def linked_axes(shapes: Mapping[str, Shape], name: str, axis: int) -> Iterator[list[Axis]]:
    """The sets of axes that may have to change with this one, the largest first and itself alone last."""
    size, from_end = shapes[name][axis], axis - len(shapes[name])
    equal = [(other, at) for other, shape in shapes.items() for at in range(len(shape)) if shape[at] == size]
    groups = (
        equal,
        [(other, at) for other, at in equal if at == axis],
        [(other, at) for other, at in equal if at - len(shapes[other]) == from_end],
        [(name, axis)],
    )
    yield from map(list, dict.fromkeys(map(tuple, groups)))


def resized(document: Plain, shapes: Mapping[str, Shape], axes: Sequence[Axis], part: slice) -> Plain:
    """A copy in which these axes keep only `part`."""
    copy: Plain = plain(document)
    for name, axis in axes:
        keys = copy["inputs"][name]
        if "shape" in keys:
            keys["shape"][axis] = len(range(shapes[name][axis])[part])
        if np.ndim(keys.get("values")):
            keys["values"] = np.array(keys["values"])[(*[slice(None)] * axis, part)].tolist()
    return copy


def lengthened(document: Plain, axes: Sequence[Axis], length: int) -> Plain:
    """A copy in which these axes have this length. Literals repeat."""
    copy: Plain = plain(document)
    for name, axis in axes:
        keys = copy["inputs"][name]
        if "shape" in keys:
            keys["shape"][axis] = length
        if np.ndim(keys.get("values")):
            keys["values"] = np.take(keys["values"], np.arange(length), axis, mode="wrap").tolist()
    return copy


def without_axes(document: Plain, axes: Sequence[Axis]) -> Plain:
    """A copy without these axes, which have the size 1."""
    copy: Plain = plain(document)
    for name, axis in sorted(axes, reverse=True):
        keys = copy["inputs"][name]
        if "shape" in keys:
            del keys["shape"][axis]
        if np.ndim(keys.get("values")):
            keys["values"] = np.squeeze(keys["values"], axis).tolist()
    return copy
