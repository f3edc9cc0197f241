"""A tensor's shadow is the program's own maths without its rounding: each op in float64, on its inputs' shadows.

There is one float64 storage for each real one, so views and in-place ops need no care. A tensor that no shadowed op
has written is its own shadow. Integers and truth values are the real run's; `choices` can make that follow the shadow.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..dtypes import HUGE
from .doubles import call_in_float64, results_of
from .schemas import Schema
from .tensors import mapped, tensors_in
from .wide_kernels import FROM_RESULTS, IN_PLACE_OF

_SAMPLED = 1 << 15
_CHUNK = 1 << 16


def is_inexact(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def dtype_name(tensor: Any) -> str:
    """That of a complex number's parts."""
    return str(tensor.dtype.to_real()).removeprefix("torch.")


class Shadows:
    def __init__(self) -> None:
        self._storages = WeakIdKeyDictionary()
        self._distances = WeakIdKeyDictionary()
        self._exposed = WeakIdKeyDictionary()
        self.on_gap: Callable[[str, str], None] = lambda name, dtype: None
        """Is told what has left a rounding of that dtype in a shadow."""

    def clear(self) -> None:
        self._storages.clear()
        self._distances.clear()
        self._exposed.clear()

    def has(self, tensor: Any) -> bool:
        """Whether it has a shadow other than itself."""
        return is_inexact(tensor) and self._kept(tensor) is not None

    def of(self, tensor: Any) -> Any:
        """It is read only, unless the tensor has been given a shadow of its own."""
        if not is_inexact(tensor):
            return tensor
        kept = self._kept(tensor)
        if kept is None:
            return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
        if self._exposed:
            self._refresh(tensor, kept)
        flat = kept.view(torch.complex128) if tensor.is_complex() else kept
        shadow = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        shadow = shadow.conj() if tensor.is_conj() else shadow
        return shadow._neg_view() if tensor.is_neg() else shadow

    def give(self, tensor: Any, values: Any) -> None:
        """Start its shadow from these values, such as those that it is a rounding of."""
        self.own(tensor)
        self.of(tensor).copy_(values)

    def forget(self, tensors: list[Any]) -> None:
        """These were written by what has no shadow, such as a random draw. That part of them is its own shadow."""
        for tensor in filter(self.has, tensors):
            self.of(tensor).copy_(tensor)
            self._written(tensor)

    def drop(self, tensor: Any) -> None:
        """All of its storage is its own shadow from now on."""
        self._storages.pop(tensor.untyped_storage(), None)

    def expose(self, tensor: Any) -> None:
        """Its memory goes to code that the dispatcher does not see, such as NumPy's, which may write to it."""
        if self.has(tensor):
            self._refresh(tensor, self._kept(tensor))
            self._exposed[tensor.untyped_storage()] = _whole(tensor).clone()

    def before(self, func: Any, schema: Schema, arguments: dict[str, Any]) -> list[Any] | None:
        """Run the op on the shadows, before the real one overwrites anything. None if it has no float64 kernel."""
        if schema.name in FROM_RESULTS:
            return None
        written = tensors_in(arguments[name] for name in schema.written)
        for tensor in filter(is_inexact, written):
            self.own(tensor)

        def operand(tensor: Any) -> Any:
            is_shared = not is_inexact(tensor) and any(tensor is each for each in written)
            return tensor.clone() if is_shared else self.of(tensor)

        try:
            if kernel := IN_PLACE_OF.get(schema.name):
                return kernel({name: mapped(value, operand) for name, value in arguments.items()})
            return results_of(call_in_float64(func, arguments, operand))
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return None

    def after(
        self, schema: Schema, arguments: dict[str, Any], results: list[Any], shadows: list[Any] | None
    ) -> tuple[float, float] | None:
        """Give the results their shadows. Returns the distance from its shadow of the furthest input and the result."""
        real, written = tensors_in(results), tensors_in(arguments[name] for name in schema.written)
        if kernel := FROM_RESULTS.get(schema.name):
            shadows = kernel({name: mapped(value, self.of) for name, value in arguments.items()}, results)
        pairs = _paired(results, shadows)
        if pairs is None:
            self.forget(written)
            for tensor in [each for each in (*real, *written) if is_inexact(each)][:1]:
                self.on_gap(schema.name, dtype_name(tensor))
            return None
        for tensor, shadow in pairs:
            if is_inexact(tensor) and not any(tensor is each for each in written):
                self._adopt(tensor, shadow)
        for tensor in written if self._exposed else ():
            self._written(tensor)
        first = next((tensor for tensor in (*real, *written) if tensor.is_floating_point()), None)
        if first is None or not first.numel():
            return None
        furthest = max(map(self.drift, tensors_in(arguments.values())), default=0.0)
        return furthest, self.measure(first)

    def drift(self, tensor: Any) -> float:
        """Its distance from its shadow, when that was last measured."""
        return float(self._distances.get(tensor.untyped_storage(), 0.0))

    def measure(self, tensor: Any) -> float:
        """On a sample of a large tensor."""
        real, shadow = tensor, self.of(tensor)
        for axis in sorted(range(real.ndim), key=lambda axis: -real.stride(axis)):
            if (step := min(real.numel() // _SAMPLED | 1, real.shape[axis])) > 1:
                index = (*[slice(None)] * axis, slice(step // 2, None, step))
                real, shadow = real[index], shadow[index]
        self._distances[tensor.untyped_storage()] = own = distance(real, shadow)
        return own

    def _kept(self, tensor: Any) -> Any:
        """None also if the storage has been resized, or is read as another dtype."""
        storage = tensor.untyped_storage()
        dtype, kept = self._storages.get(storage, (None, None))
        return kept if dtype == tensor.dtype.to_real() and len(kept) * dtype.itemsize == storage.nbytes() else None

    def _keep(self, tensor: Any, flat: Any) -> None:
        self._storages[tensor.untyped_storage()] = tensor.dtype.to_real(), flat

    def own(self, tensor: Any) -> None:
        """Give it a shadow of its own, which saves widening it each time that it is read."""
        if self._kept(tensor) is None:
            self._keep(tensor, _whole(tensor).to(torch.float64, copy=True))

    def _adopt(self, tensor: Any, shadow: Any) -> None:
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        lies_alike = (shadow.stride(), shadow.storage_offset()) == (tensor.stride(), tensor.storage_offset())
        if lies_alike and shadow.dtype == torch.float64 and shadow.untyped_storage().nbytes() == 8 * size:
            self._keep(tensor, _whole(shadow))
        else:
            self.give(tensor, shadow)

    def _refresh(self, tensor: Any, kept: Any) -> None:
        """Elements that have changed behind the dispatcher's back become their own shadows."""
        if (before := self._exposed.get(tensor.untyped_storage())) is not None:
            now = _whole(tensor)
            changed = (now != before) & ~(now.isnan() & before.isnan())
            if changed.any():
                kept[changed] = now[changed].double()
                before.copy_(now)
                self.on_gap("a write that PyTorch did not make", dtype_name(tensor))

    def _written(self, tensor: Any) -> None:
        if (before := self._exposed.get(tensor.untyped_storage())) is not None:
            before.copy_(_whole(tensor))


def _paired(results: list[Any], shadows: list[Any] | None) -> list[tuple[Any, Any]] | None:
    """A stand-in for a kernel gives None for a result that is only its workspace."""
    if shadows is None or len(results) != len(shadows):
        return None
    pairs: list[tuple[Any, Any]] = []
    for result, shadow in zip(results, shadows, strict=True):
        real, wide = tensors_in([result]), tensors_in([shadow])
        if shadow is not None and result is not None:
            if [each.shape for each in real] != [each.shape for each in wide]:
                return None
            pairs += zip(real, wide, strict=True)
    return pairs


def _whole(tensor: Any) -> Any:
    """All of its storage, as real numbers."""
    return torch.empty(0, dtype=tensor.dtype.to_real(), device=tensor.device).set_(tensor.untyped_storage())


def gap(tensor: Any, shadow: Any) -> tuple[float, float]:
    """The L2 norms of its error and of its shadow, masks aside. An overflow is infinitely far."""
    if tensor.numel() > _CHUNK and tensor.is_contiguous() and shadow.is_contiguous():
        parts = map(_gap, tensor.view(-1).split(_CHUNK), shadow.view(-1).split(_CHUNK))
        errors, sizes = zip(*parts, strict=True)
        return math.hypot(*errors), math.hypot(*sizes)
    return _gap(tensor, shadow)


def _gap(tensor: Any, shadow: Any) -> tuple[float, float]:
    error, size = torch.dist(shadow, tensor).item(), torch.linalg.vector_norm(shadow).item()
    if size < HUGE and math.isfinite(error):
        return error, size
    if tensor.is_complex():
        return math.inf, size
    is_mask = shadow < -min(HUGE, torch.finfo(tensor.dtype).max / 2)
    usable = (shadow < HUGE) & ~is_mask
    error = torch.dist(shadow[usable], tensor[usable]).item()
    return error if math.isfinite(error) else math.inf, shadow[usable].norm().item()


def distance(tensor: Any, shadow: Any) -> float:
    """Relative, in the L2 norm."""
    error, size = gap(tensor, shadow)
    return float(error / size) if size else 0.0
