"""Sends the shadows between ranks, as the program sends its tensors. Every rank is recorded, so all take part."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..doubles import call_by_name
from ..schemas import Schema
from ..shadows import Shadows, dtype_name

_PAIRWISE = ("send", "recv")
"""Waiting for one of these could block two ranks that each send first."""


def communicate(
    func: Any,
    schema: Schema,
    arguments: dict[str, Any],
    run: Callable[[], Any],
    shadows: Shadows,
    aside: Callable[[], contextlib.AbstractContextManager[None]],
) -> Any:
    floats = _floats(arguments)
    if not floats or "wait" in schema.name or "wrap" in schema.name:
        return run()
    if any(word in schema.name for word in _PAIRWISE):
        result = run()
        if "recv" in schema.name:
            with aside():
                for tensor in floats:
                    shadows.drop(tensor)
                    shadows.on_gap(schema.name, dtype_name(tensor))
        return result
    with aside():
        copies = {name: tree_map_only(torch.Tensor, _copier(shadows), each) for name, each in arguments.items()}
        wide = _finished(func, call_by_name(func, copies))
    result = run()
    with aside():
        _finished(func, result)
        for tensor, shadow in zip(_floats([arguments, result]), _floats([copies, wide]), strict=True):
            if not (tensor.numel() > 1 and 0 in tensor.stride()):
                shadows.give(tensor, shadow)
    return result


def _floats(values: Any) -> list[Any]:
    leaves = tree_leaves([list(each.values()) if isinstance(each, dict) else each for each in _listed(values)])
    return [each for each in leaves if isinstance(each, torch.Tensor) and each.is_floating_point()]


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _copier(shadows: Shadows) -> Callable[[Any], Any]:
    return lambda tensor: shadows.of(tensor).clone()


def _finished(func: Any, result: Any) -> Any:
    """A shadow is complete when its op returns, and so is what a callback on the real op does with its result."""
    for each in tree_leaves(result):
        if isinstance(each, torch.ScriptObject):
            work = torch.distributed.Work.unbox(each)
            if work is not None:
                work.wait()
        elif isinstance(each, torch.Tensor) and "functional" in func.namespace:
            torch.ops._c10d_functional.wait_tensor(each)
    return result
