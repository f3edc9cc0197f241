"""Finds the module and the source line of an op, from the stack. Hooks would switch PyTorch's fast paths off."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
import weakref
from types import FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..events import Phase, Site
from ..lines import Lines

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__
_MOST_REMEMBERED = 100_000
_WRAPPERS = ("DistributedDataParallel", "DataParallel", "OptimizedModule", "FullyShardedDataParallel")


class Sites:
    def __init__(self) -> None:
        self.roots = WeakIdKeyDictionary()
        """The modules without a parent that have run."""
        self._parents = WeakIdKeyDictionary()
        self._paths = WeakIdKeyDictionary()
        self._forward: dict[int, Site] = {}
        """By the sequence number of an autograd node, where it was made."""

    def registered(self, parent: Any, name: str, child: Any) -> None:
        """A module that the program calls directly may still be part of a model."""
        if child is not None and child not in self._parents:
            self._parents[child] = weakref.ref(parent)

    def name(self, module: Any, path: str) -> None:
        """For a caller that knows the model."""
        self._paths[module] = path

    def here(self, step: int, is_stepping: bool = False) -> Site:
        lines, modules = Lines(), []
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not _BACKWARD_CALL:
            lines.see(frame)
            if frame.f_code is _MODULE_CALL:
                modules.append(frame.f_locals["self"])
            frame = frame.f_back
        node = torch._C._current_autograd_node()
        # A checkpoint runs its forward pass again, with gradients on, inside the backward pass.
        is_backward = node is not None and not (modules and torch.is_grad_enabled())
        phase: Phase = "backward" if is_backward else "update" if is_stepping and not modules else "forward"
        site = Site(step, phase, source=lines.user, library_source=lines.library)
        if modules:
            site.module, site.module_type = self._path(modules), type(modules[0]).__name__
        if node is not None:
            site = self._behind(node, site, frame)
            site.forward_op = _forward_op(node.name()) if is_backward else ""
        self.remember(site)
        return site

    def remember(self, site: Site) -> None:
        """Autograd has made an op's node by the time that the op is dispatched."""
        if len(self._forward) >= _MOST_REMEMBERED:
            self._forward = dict(list(self._forward.items())[_MOST_REMEMBERED // 2 :])
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, site)

    @property
    def is_new_node(self) -> bool:
        return torch.autograd._get_sequence_nr() - 1 not in self._forward

    def _behind(self, node: Any, site: Site, frame: FrameType | None) -> Site:
        """A custom backward or a hook has its own line. Else it is the forward op's, or that of `backward()`."""
        forward, lines = self._forward.get(node._sequence_nr()), Lines()
        while frame and not forward:
            lines.see(frame)
            frame = frame.f_back
        forward = forward or Site(site.step, site.phase, source=lines.user, library_source=lines.library)
        if site.source is None:
            library = site.library_source or forward.library_source
            site = dataclasses.replace(site, source=forward.source, library_source=library)
        return (
            site if site.module else dataclasses.replace(site, module=forward.module, module_type=forward.module_type)
        )

    def _path(self, modules: list[Any]) -> str:
        """`modules` are those on the stack, the innermost first."""
        if modules[0] not in self._paths:
            root, climbed = modules[-1], set()
            while id(root) not in climbed and (parent := self._parents.get(root, lambda: None)()) is not None:
                climbed.add(id(root))
                root = parent
            # A slice of a Sequential is a new parent of old modules.
            if root not in self._paths:
                self.roots[root] = None
            for path, module in unwrapped(root).named_modules():
                self._paths.setdefault(module, path or type(module).__name__)
            outer = next((self._paths[module] for module in modules if module in self._paths), None)
            self._paths.setdefault(modules[0], outer or type(unwrapped(modules[0])).__name__)
        return str(self._paths[modules[0]])


@functools.cache
def _forward_op(node: str) -> str:
    """`log_softmax` for `LogSoftmaxBackward0`. A custom function, whose node has no number, keeps its class's name."""
    found = re.fullmatch(r"(\w+)Backward(\d*)", node)
    return "" if not found else re.sub(r"\B(?=[A-Z])", "_", found[1]).lower() if found[2] else found[1]


def unwrapped(module: Any) -> Any:
    """Paths are the same with and without data parallelism or compilation."""
    while type(module).__name__ in _WRAPPERS:
        module = next(module.children())
    return module
