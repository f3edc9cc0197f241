"""Some gradients take another formula under a dispatch mode, which rounds otherwise. They run with the mode off."""

from __future__ import annotations

from typing import Any

import torch

from .calls import Calls
from .tensors import graph_nodes

_SENSITIVE = ("ProdBackward", "CumprodBackward")


def leave_unwatched(roots: list[Any], calls: Calls) -> None:
    for node in graph_nodes(roots):
        if node.name().startswith(_SENSITIVE) and not node.metadata.get(__name__):
            node.metadata[__name__] = True
            _switch_off_inside(node, calls)


def _switch_off_inside(node: Any, calls: Calls) -> None:
    name, modes = node.name(), []

    def before(upstream: Any) -> None:
        # A shadow of the whole training matters more than its last bits.
        if calls.is_watching and calls.session.orders.shadow != "all":
            calls.unseen(name, "watching it would change its formula")
            modes.append(torch._C._pop_torch_dispatch_stack(None))

    def after(gradients: Any, upstream: Any) -> None:
        if modes:
            torch._C._push_on_torch_dispatch_stack(modes.pop())

    node.register_prehook(before)
    node.register_hook(after)
