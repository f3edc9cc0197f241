"""Finds the layer and the source line of a call, from the stack."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

import paddle

from ..events import Phase, Site
from ..lines import Lines

_LAYER_CALL = paddle.nn.Layer.__call__.__code__


class Sites:
    def __init__(self) -> None:
        self.roots: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        """The layers without a parent that have run."""
        self.made: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        """A layer that the program calls directly may still be part of one of these."""
        self._paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def name(self, layer: Any, path: str) -> None:
        """For a caller that knows the model."""
        self._paths[layer] = path

    def here(self, step: int, is_stepping: bool = False, is_backward: bool = False) -> Site:
        lines, layers = Lines(), []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            lines.see(frame)
            if frame.f_code is _LAYER_CALL:
                layers.append(frame.f_locals["self"])
            frame = frame.f_back
        # `recompute` runs its forward pass again inside the backward pass.
        phase: Phase = "forward" if layers else "backward" if is_backward else "update" if is_stepping else "forward"
        site = Site(step, phase, source=lines.user, library_source=lines.library)
        if layers:
            site.module, site.module_type = self._path(layers), type(layers[0]).__name__
        return site

    def _path(self, layers: list[Any]) -> str:
        """`layers` are those on the stack, the innermost first."""
        if layers[0] not in self._paths:
            root = self._outermost(layers[-1])
            # A slice of a Sequential is a new parent of old layers.
            if root not in self._paths:
                self.roots[root] = None
            for path, layer in unwrapped(root).named_sublayers(include_self=True):
                self._paths.setdefault(layer, path or type(layer).__name__)
            outer = next((self._paths[layer] for layer in layers if layer in self._paths), None)
            self._paths.setdefault(layers[0], outer or type(unwrapped(layers[0])).__name__)
        return self._paths[layers[0]]

    def _outermost(self, layer: Any) -> Any:
        made = reversed(list(self.made))
        parents = {id(child): parent for parent in made for child in vars(parent).get("_sub_layers", {}).values()}
        while id(layer) in parents:
            layer = parents.pop(id(layer))
        return layer


def unwrapped(layer: Any) -> Any:
    """Paths are the same with and without data parallelism."""
    return layer._layers if isinstance(layer, paddle.DataParallel) else layer
