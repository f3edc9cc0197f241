"""Finds the data and the random numbers that each loss depends on."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from ..dtypes import UNITS
from ..events import Site
from ..lines import Lines
from .access import Access
from .events import Draw, Input
from .models import Models

_MOST_ARGUMENTS = 256


@dataclass(eq=False)
class _Source:
    order: int
    event: Input | Draw
    is_reported: bool = False


@dataclass(frozen=True)
class _Origin:
    """What a tensor was computed from."""

    has_weights: bool = False
    sources: frozenset[_Source] = frozenset()

    @property
    def has_data(self) -> bool:
        return any(isinstance(source.event, Input) for source in self.sources)


class Inputs:
    def __init__(self, access: Access, models: Models, give: Callable[[Any], bool]) -> None:
        """`give` may fill a tensor with the other run's data."""
        self._access, self._models, self._give = access, models, give
        self._origins: weakref.WeakKeyDictionary[Any, _Origin] = weakref.WeakKeyDictionary()
        self._order = itertools.count()
        self._running: FrameType | None = None
        """The call of the outermost module."""
        self.is_first_step = True

    def before_op(self, operands: list[Any]) -> bool:
        """For an op outside the backward pass and the optimizer. Says whether it is part of a forward pass."""
        frame = self._outermost()
        if frame is not self._running:
            self._running = frame
            if frame is not None:
                self._module_starts(frame)
        if frame is not None or not self._access.has_gradients():
            return frame is not None
        origins = [self._origin(each) for each in operands]
        if not any(origin.has_weights for origin in origins):
            return False
        is_target = any(origin.has_weights and origin.has_data for origin in origins)
        for tensor, origin in zip(operands, origins, strict=True):
            if not origin.has_weights and tensor.ndim:
                self._enter("targets" if is_target else "input 1", tensor, self._access.site())
        return True

    def after_op(self, operands: list[Any], results: list[Any], draw: Draw | None) -> None:
        origins = [self._origin(each) for each in operands]
        sources = frozenset(source for origin in origins for source in origin.sources if not source.is_reported)
        if draw:
            sources |= {_Source(next(self._order), draw)}
        origin = _Origin(any(each.has_weights for each in origins), sources)
        for tensor in results:
            self._origins[self._access.storage(tensor)] = origin

    def behind(self, losses: list[Any]) -> tuple[list[Input], list[Draw]]:
        """Each is given once, though several backward passes may share a forward pass."""
        self._running = None
        sources = {source for loss in losses for source in self._origin(loss).sources if not source.is_reported}
        events = [source.event for source in sorted(sources, key=lambda source: source.order)]
        for source in sources:
            source.is_reported = True
        return [each for each in events if isinstance(each, Input)], [each for each in events if isinstance(each, Draw)]

    def _origin(self, tensor: Any) -> _Origin:
        if self._models.note_use(tensor):
            return _Origin(has_weights=True)
        return self._origins.get(self._access.storage(tensor)) or _Origin()

    def _outermost(self) -> FrameType | None:
        found, code = None, self._access.module_call
        frame: FrameType | None = sys._getframe(2)
        while frame:
            found, frame = frame if frame.f_code is code else found, frame.f_back
        return found

    def _module_starts(self, frame: FrameType) -> None:
        # This also makes the model known.
        site = _caller(frame, self._access.site())
        self._models.notice(self.is_first_step)
        arguments = frame.f_locals
        waiting = [(f"input {at + 1}", each) for at, each in enumerate(arguments[self._access.positional])]
        waiting += arguments["kwargs"].items()
        tensors = []
        for name, value in itertools.islice(waiting, _MOST_ARGUMENTS):
            if self._access.is_tensor(value):
                tensors.append((name, value))
            elif isinstance(value, (list, tuple)):
                waiting += [(f"{name}[{at}]", each) for at, each in enumerate(value)]
            elif isinstance(value, Mapping):
                waiting += [(str(key), each) for key, each in value.items()]
            elif dataclasses.is_dataclass(value):
                waiting += getattr(value, "__dict__", {}).items()
        origins = [self._origin(tensor) for _, tensor in tensors]
        # A module without weights that is given no model's result only prepares the data.
        if (
            not any(origin.has_weights for origin in origins)
            and next(iter(arguments["self"].parameters()), None) is None
        ):
            return
        is_loss = any(origin.has_weights for origin in origins) and "Loss" in type(arguments["self"]).__name__
        for (name, tensor), origin in zip(tensors, origins, strict=True):
            if not origin.has_weights and tensor.ndim:
                self._enter("targets" if is_loss else name, tensor, site)

    def _enter(self, name: str, tensor: Any, site: Site) -> None:
        access = self._access
        is_given = self._give(tensor)
        access.settle(tensor)
        access.name_value(tensor, "targets" if name == "targets" else "input")
        dtype = access.dtype(tensor)
        event = Input(name, access.stored(tensor), dtype, site, is_given)
        # What was drawn to pick or to change the data is part of the data.
        earlier = self._origins.get(access.storage(tensor), _Origin()).sources
        earlier = frozenset(each for each in earlier if isinstance(each.event, Input) and not each.is_reported)
        if not any(isinstance(each.event, Input) and _is_same(each.event, event) for each in earlier):
            self._origins[access.storage(tensor)] = _Origin(False, earlier | {_Source(next(self._order), event)})


def _caller(frame: FrameType | None, inside: Site) -> Site:
    lines = Lines()
    while frame:
        lines.see(frame)
        frame = frame.f_back
    return Site(inside.step, inside.phase, source=lines.user, library_source=lines.library)


def _is_same(one: Input, other: Input) -> bool:
    return bool(np.array_equal(one.values, other.values, equal_nan=one.dtype in UNITS and other.dtype in UNITS))
