"""Sees a model's layers run: their order, and the dropout that each would apply."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.adapter.models import Layer, Run, Tensor

_OUTSIDE = Layer("", "", "")


@dataclass(eq=False)
class Dropout:
    description: str
    layer: Layer
    line: str | None
    effect: float | None = None
    """The norm of the loss's gradient with respect to the mask. None if the pass did not show it."""
    after: Layer | None = None
    """The layer that ended last before it."""
    takes_output: bool = False


class LayerObserver:
    run: Run

    def __init__(self, takes_dropout: bool, line: Callable[[], str | None]) -> None:
        self.takes_dropout, self._line = takes_dropout, line
        self.order: list[str] = []
        self.lines: dict[str, str | None] = {}
        """By a layer's path, where it is first called."""
        self.dropouts: list[Dropout] = []
        self.is_over = False
        """Checkpointing runs layers again in the backward pass."""
        self._stack: list[Layer] = []
        self._ended: tuple[Layer | None, Any] = None, None

    @property
    def current(self) -> Layer:
        return self._stack[-1] if self._stack else _OUTSIDE

    def enter(self, layer: Layer) -> None:
        if not self.is_over:
            self._stack.append(layer)
            self.order.append(layer.path)
            if layer.path not in self.lines:
                self.lines[layer.path] = self._line()
            self.dropouts += [Dropout(description, layer, self._line()) for description in layer.dropout]

    def leave(self, layer: Layer, output: Any) -> Any:
        if self.is_over:
            return output
        while self._stack.pop() is not layer:
            pass  # The model caught an exception of an inner layer.
        if self.takes_dropout and layer.dropout and "dropout" in layer.op and _has_channels_first(layer):
            return self._weighed(self.dropouts[-1], output)
        if self.takes_dropout and layer.path == self.order[-1] and "dropout" not in layer.op:
            self._ended = layer, output
        return output

    def dropout(self, description: str, tensor: Tensor = None) -> Tensor:
        if self.is_over:
            return tensor
        self.dropouts.append(event := Dropout(description, self.current, self._line()))
        return tensor if tensor is None else self._weighed(event, tensor)

    def _weighed(self, event: Dropout, tensor: Tensor) -> Tensor:
        """A copy in the same graph, whose gradient gives the dropout's effect."""
        event.after, event.takes_output = self._ended[0], self._ended[1] is tensor
        if not self.run.needs_gradient(tensor):
            return tensor
        value, graft = np.array(self.run.observe(tensor).shadow), tensor.clone()
        event.effect = 0.0  # It stays so if the result is not used.

        def weigh(gradient: Tensor) -> None:
            if gradient is not None:
                terms = value * self.run.observe(gradient).shadow
                terms = terms.sum(tuple(range(2, terms.ndim))) if "channel" in event.description else terms
                event.effect = math.sqrt(np.square(terms).sum())

        graft.register_hook(weigh)
        return graft


def _has_channels_first(layer: Layer) -> bool:
    return "dim" not in layer.settings and not layer.settings.get("data_format", "").endswith("C")
