"""A tensor's shadow is the program's own maths without its rounding: each op in float64, on its inputs' shadows.

There is one float64 storage for each real one, so views and in-place ops need no care. A tensor that no shadowed op
has written is its own shadow. Integers and truth values, and so every discrete choice, are the real run's.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .doubles import call_in_float64, results_of
from .schemas import Schema
from .tensors import tensors_in

_HUGE = 1e30
"""Larger values are masks, whose size follows the dtype."""


class Shadows:
    def __init__(self) -> None:
        self._storages = WeakIdKeyDictionary()
        self._distances = WeakIdKeyDictionary()

    def clear(self) -> None:
        self._storages.clear()
        self._distances.clear()

    def of(self, tensor: Any) -> Any:
        """It is read only, unless the tensor has been given a shadow of its own."""
        if not tensor.is_floating_point():
            return tensor
        kept = self._kept(tensor)
        return (
            tensor.double() if kept is None else kept.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        )

    def forget(self, tensors: list[Any]) -> None:
        """These were written by what has no shadow, such as a random draw. That part of them is its own shadow."""
        for tensor in tensors:
            if tensor.is_floating_point() and self._kept(tensor) is not None:
                self.of(tensor).copy_(tensor)

    def before(self, func: Any, schema: Schema, arguments: dict[str, Any]) -> list[Any] | None:
        """Run the op on the shadows, before the real one overwrites anything. None if it has no float64 kernel."""
        written = tensors_in(arguments[name] for name in schema.written)
        for tensor in written:
            if tensor.is_floating_point() and self._kept(tensor) is None:
                self._keep(tensor, _whole(tensor).to(torch.float64, copy=True))

        def operand(tensor: Any) -> Any:
            is_shared = not tensor.is_floating_point() and any(tensor is each for each in written)
            return tensor.clone() if is_shared else self.of(tensor)

        try:
            return results_of(call_in_float64(func, arguments, operand))
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None

    def after(
        self, schema: Schema, arguments: dict[str, Any], results: list[Any], shadows: list[Any] | None
    ) -> tuple[float, float] | None:
        """Give the results their shadows. Returns the distance from its shadow of the furthest input and the result."""
        real, written = tensors_in(results), tensors_in(arguments[name] for name in schema.written)
        wide = tensors_in(shadows or ())
        if shadows is None or [each.shape for each in real] != [each.shape for each in wide]:
            self.forget(written)
            return None
        for tensor, shadow in zip(real, wide, strict=True):
            if tensor.is_floating_point() and not any(tensor is each for each in written):
                self._adopt(tensor, shadow)
        first = next((tensor for tensor in (*real, *written) if tensor.is_floating_point()), None)
        if first is None or not first.numel():
            return None
        inputs = (self._distances.get(each.untyped_storage(), 0.0) for each in tensors_in(arguments.values()))
        furthest = max(inputs, default=0.0)
        self._distances[first.untyped_storage()] = own = distance(first, self.of(first))
        return furthest, own

    def _kept(self, tensor: Any) -> Any:
        """None also if the storage has been resized, or is read as another dtype."""
        storage = tensor.untyped_storage()
        dtype, kept = self._storages.get(storage, (None, None))
        return kept if dtype == tensor.dtype and len(kept) * tensor.element_size() == storage.nbytes() else None

    def _keep(self, tensor: Any, flat: Any) -> None:
        self._storages[tensor.untyped_storage()] = tensor.dtype, flat

    def _adopt(self, tensor: Any, shadow: Any) -> None:
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        lies_alike = (shadow.stride(), shadow.storage_offset()) == (tensor.stride(), tensor.storage_offset())
        if lies_alike and shadow.dtype == torch.float64 and shadow.untyped_storage().nbytes() == 8 * size:
            self._keep(tensor, _whole(shadow))
        else:
            self._keep(tensor, _whole(tensor).to(torch.float64, copy=True))
            self.of(tensor).copy_(shadow)


def _whole(tensor: Any) -> Any:
    """All of its storage."""
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def distance(tensor: Any, shadow: Any) -> float:
    """Relative, in the L2 norm."""
    error, size = torch.dist(shadow, tensor).item(), torch.linalg.vector_norm(shadow).item()
    if not (size < _HUGE and math.isfinite(error)):
        usable = (shadow.abs() < min(_HUGE, torch.finfo(tensor.dtype).max / 2)) & tensor.isfinite()
        error, size = torch.dist(shadow[usable], tensor[usable]).item(), shadow[usable].norm().item()
    return float(error / size) if size else 0.0
