"""A tensor's shadow is the program's own maths without its rounding: each call in float64, on its inputs' shadows.

There is one float64 array for each real storage, so views and in-place calls need no care. Much can write to a tensor
unseen, so the real values that a shadow stands for are kept beside it. An element that has changed since is its own
shadow. Integers and truth values, and so every discrete choice, are the real run's.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import HUGE
from .tensors import FLOATS, Storage, Storages, dtype_of, to_array, unreadable, widened


@dataclass
class _Kept:
    wide: Any
    real: Any
    distance: float = 0.0


class Shadows:
    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._kept: weakref.WeakKeyDictionary[Storage, _Kept] = weakref.WeakKeyDictionary()

    def clear(self) -> None:
        self._kept.clear()

    def array(self, tensor: Any, real: Any = None) -> Any:
        """On the host. `real` is the tensor's values, if they are at hand."""
        real = to_array(tensor) if real is None else real
        kept = self._kept.get(self._storages.of(tensor))
        if kept is None or kept.real.dtype != real.dtype or not real.size or len(kept.real) < _extent(tensor):
            return widened(real)
        is_fresh = _view(kept.real, tensor) == real
        if is_fresh.all():
            return _view(kept.wide, tensor).copy()
        # A gradient that was cleared is zero also where the real one had been.
        return np.where(is_fresh & real.any(), _view(kept.wide, tensor), widened(real))

    def assign(self, tensor: Any, shadow: Any, real: Any = None) -> None:
        if dtype_of(tensor) not in FLOATS or unreadable(tensor):
            return
        real = to_array(tensor) if real is None else real
        if not real.size or shadow.shape != real.shape:
            return
        storage, extent = self._storages.of(tensor), _extent(tensor)
        kept = self._kept.get(storage)
        if kept is None or kept.real.dtype != real.dtype:
            kept = self._kept[storage] = _Kept(np.zeros(extent), np.zeros(extent, real.dtype))
        elif (more := extent - len(kept.real)) > 0:
            kept.wide, kept.real = np.pad(kept.wide, (0, more)), np.pad(kept.real, (0, more))
        _view(kept.wide, tensor)[...], _view(kept.real, tensor)[...] = widened(shadow), real

    def drift(self, inputs: list[Any], result: Any, real: Any, shadow: Any) -> tuple[float, float] | None:
        """The distance from its shadow of the furthest input, and of a result that has just been given one."""
        kept = self._kept.get(self._storages.of(result))
        if kept is None or shadow.shape != real.shape:
            return None
        others = (self._kept.get(self._storages.of(each)) for each in inputs)
        furthest = max((each.distance for each in others if each), default=0.0)
        kept.distance = distance(widened(real), widened(shadow))
        return furthest, kept.distance


def _extent(tensor: Any) -> int:
    """How many elements of its storage there are up to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True) if stride > 0)
    return int(tensor._offset() // tensor.element_size() + last + 1)


def _view(flat: Any, tensor: Any) -> Any:
    start, strides = tensor._offset() // tensor.element_size(), [each * flat.itemsize for each in tensor.strides]
    return np.ndarray(tuple(tensor.shape), flat.dtype, flat, start * flat.itemsize, strides)


def distance(real: Any, shadow: Any) -> float:
    """Relative, in the L2 norm."""
    usable = (np.abs(shadow) < HUGE) & np.isfinite(real)
    size = np.linalg.norm(shadow[usable])
    return float(np.linalg.norm(shadow[usable] - real[usable]) / size) if size else 0.0
