"""What an op's schema says of it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Literal

import torch

Kind = Literal["computes", "aside", "allocates", "draws", "communicates", "outside"]

_ASIDE = frozenset(
    """_has_compatible_shallow_copy_type _nested_tensor_from_mask_left_aligned _pin_memory _unsafe_view _assert_async
    _assert_scalar _assert_tensor_metadata _fused_sdp_choice _linalg_check_errors is_pinned is_same_size is_set_to
    record_stream resize_ resize_as_ set_ set_data unsafe_split unsafe_split_with_sizes""".split()
)
"""Beside views, these compute no value."""
_ALLOCATING = frozenset("empty empty_like empty_permuted empty_strided new_empty new_empty_strided".split())
_OVERWRITING = frozenset("copy_ fill_ zero_ _foreach_copy_ _foreach_zero_".split())
_SHAPED_LIKE = frozenset("full_like new_full new_ones new_zeros ones_like zeros_like".split())
_RUNNING_STATISTICS = frozenset("cudnn_batch_norm miopen_batch_norm native_batch_norm".split())
"""Their schemas do not own up to writing them."""
_RANDOM_ON_REQUEST = ("dropout_p", "dropout")


@dataclass(frozen=True)
class Schema:
    name: str
    kind: Kind
    names: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]
    unread: tuple[str, ...]
    """Those whose values it does not read. They may hold anything."""

    def bind(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.names, args, strict=False)) | kwargs
        return {name: given[name] if name in given else self.defaults[name] for name in self.names}

    @property
    def draws_on_request(self) -> bool:
        return any(name in self.names for name in _RANDOM_ON_REQUEST)

    def kind_for(self, arguments: dict[str, Any]) -> Kind:
        """Attention and recurrent kernels draw numbers only for their dropout."""
        rates = [arguments[name] for name in _RANDOM_ON_REQUEST if name in arguments]
        return "computes" if self.kind == "draws" and rates and not any(rates) else self.kind


@functools.cache
def schema_of(func: Any) -> Schema:
    arguments, name = func._schema.arguments, func.overloadpacket.__name__
    written = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    written += ["running_mean", "running_var"] * (name in _RUNNING_STATISTICS)
    unread = [each.name for each in arguments if each.is_out] + ["self"] * (
        name in _OVERWRITING or name in _SHAPED_LIKE
    )
    return Schema(
        f"{func.namespace}.{name}",
        _kind(func, name),
        tuple(each.name for each in arguments),
        {each.name: each.default_value for each in arguments},
        tuple(dict.fromkeys(written)),
        tuple(unread),
    )


def _kind(func: Any, name: str) -> Kind:
    if "c10d" in func.namespace:
        return "communicates"
    if func.namespace in ("profiler", "prim", "inductor") or name in _ASIDE or name.startswith("sym_"):
        return "aside"
    if func.namespace not in ("aten", "prims"):
        return "outside"
    if func.is_view or torch.Tag.inplace_view in func.tags:
        return "aside"
    if name in _ALLOCATING:
        return "allocates"
    is_random = torch.Tag.nondeterministic_seeded in func.tags and name != "native_dropout"
    return "draws" if is_random else "computes"
