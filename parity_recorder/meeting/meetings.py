"""Gathers what happens between two optimizer steps, and reports it at the second."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..dtypes import UNITS, widened
from ..events import Site
from ..products import is_product
from ..session import Session
from .access import Access
from .events import Clip, Gap, Meeting, Pass, Sketch, Statistic, Update
from .gifts import Gifts
from .inputs import Inputs
from .models import Models

ROOM = 1 << 19
"""A step's first values are kept whole, up to so many elements. They help to name a slip."""
_SMALL = 1 << 20
"""The share of each pass in the gradients of weights up to this size is enough to tell how the passes were weighted."""


@dataclass
class Optimized:
    """A parameter, as its optimizer holds it."""

    parameter: Any
    settings: dict[str, Any]
    state: dict[str, Any]
    count: int | None = None


@dataclass
class _Pass:
    event: Pass
    uncleared: list[int]
    gradients: dict[int, Sketch] = field(default_factory=dict)
    values: dict[int, int] = field(default_factory=dict)


class Meetings:
    """A framework's recorder tells it of ops, passes, clips and steps, from where its own calls are not recorded."""

    def __init__(self, session: Session, access: Access) -> None:
        self._session, self._access = session, access
        self._gifts = Gifts(access, session.sink, session.orders.gifts)
        self._models = Models(access, self._gifts.take_weights)
        self.inputs = Inputs(access, self._models, self._gifts.take_batch)
        self.scale, self.device = 1.0, "cpu"
        self._precision, self._products = "float64", ""
        self._made: weakref.WeakKeyDictionary[Any, Site] = weakref.WeakKeyDictionary()
        self._counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._attempts = self._skipped = self._schedule_steps = 0
        self._scheduled_at: Site | None = None
        self._reduced_at: Site | None = None
        self._passes: list[_Pass] = []
        self._clips: dict[int, Clip] = {}
        self._updates: dict[int, Update] = {}
        self._gaps: dict[tuple[str, str], Gap] = {}
        self._names: dict[int, str] = {}
        self._statistics: dict[str, Statistic] = {}

    @property
    def must_skip(self) -> bool:
        return self._attempts in self._session.orders.skip

    def computed_in(self, precision: str, op: str) -> None:
        if UNITS.get(precision, 0) > UNITS[self._precision]:
            self._precision = precision
        if UNITS.get(precision, 0) > UNITS[self._products or "float64"] and is_product(op):
            self._products = precision

    def optimizer_made(self, optimizer: Any) -> None:
        self._made[optimizer] = self._access.site()

    def note_gap(self, name: str, dtype: str) -> None:
        if dtype in UNITS:
            self._gaps.setdefault((name, dtype), Gap(name, dtype, self._access.site()))

    def communicated(self, size: int) -> None:
        if self._passes and size > 1:
            self._reduced_at = self._access.site()

    def trained(self) -> list[Any]:
        access = self._access
        roles = [roles for root in access.roots() for _, roles in access.modules(root)]
        tensors = [*(tensor for each in roles for tensor, _ in each.values()), *access.optimized()]
        return [
            each
            for each in {id(each): each for each in tensors}.values()
            if access.is_tensor(each) and access.is_trained(each)
        ]

    def schedule_stepped(self, is_start: bool) -> None:
        self._schedule_steps += not is_start
        self._scheduled_at = self._access.site()

    def pass_begins(self, losses: list[Any]) -> None:
        access, losses = self._access, list(filter(self._access.is_tensor, losses))
        event = Pass(access.site(), None, *self.inputs.behind(losses), scale=self.scale)
        if len(losses) == 1 and math.prod(losses[0].shape) == 1:
            event.loss = access.sketch(losses[0]).rows.reshape(-1).tolist()
        event.loss_value = access.value_id(losses[0]) if losses else None
        held = ((id(each), access.gradient(each)) for each in (() if self._passes else self.trained()))
        uncleared = [key for key, gradient in held if access.is_tensor(gradient) and access.real(gradient).any()]
        self._passes.append(_Pass(event, uncleared))

    def gradient_arrives(self, parameter: Any, gradient: Any, sign: int = 1, is_traced: bool = True) -> None:
        """What this pass adds, before it is summed with earlier passes' or other ranks'."""
        if not self._passes or not self._access.is_tensor(gradient):
            return
        current, key = self._passes[-1], id(parameter)
        if is_traced and (value := self._access.value_id(gradient)) is not None:
            current.values[key] = value
        if math.prod(parameter.shape) <= _SMALL:
            sketch, earlier = self._access.sketch(gradient, sign), current.gradients.get(key)
            if earlier:
                sketch.rows += earlier.rows
                sketch.columns = None if sketch.columns is None else sketch.columns + earlier.columns
            current.gradients[key] = sketch

    def pass_ends(self) -> None:
        self._gifts.pass_ends()

    def clipping(self, kind: str, limit: float, gradients: list[tuple[Any, Any]]) -> None:
        site = self._access.site()
        for parameter, gradient in gradients:
            if self._access.is_tensor(gradient) and math.isfinite(limit) and id(parameter) not in self._clips:
                self._clips[id(parameter)] = Clip(kind, limit, site, len(self._passes), self._access.sketch(gradient))

    def step_begins(self, optimizer: Any, held: list[Optimized]) -> None:
        access, site, self._updates = self._access, self._access.site(), {}
        held = [each for each in held if access.is_tensor(each.parameter)]
        self._names, models, self._statistics = self._models.named([each.parameter for each in held])
        for model in models:
            self._session.sink.send(model)
        for each in held:
            update = Update(access.dtype(each.parameter), each.settings, access.sketch(each.parameter))
            update.count, update.made_at, update.stepped_at = each.count, self._made.get(optimizer), site
            update.loaded = None if optimizer in self._counts else self._state(each)
            self._updates[id(each.parameter)] = update

    def gradient_taken(self, parameter: Any, gradient: Any, factor: float = 1.0) -> None:
        if id(parameter) in self._updates and self._access.is_tensor(gradient):
            self._updates[id(parameter)].gradient = self._access.sketch(gradient, factor)

    def step_ends(self, optimizer: Any, held: list[Optimized]) -> None:
        access, names = self._access, self._names
        meeting = Meeting(*access.ranks(), {}, statistics=self._statistics, skipped=self._skipped)
        for position, each in enumerate(held):
            if (update := self._updates.get(id(each.parameter))) is None:
                meeting.unread.append(f"parameter {position}")
                continue
            update.after, update.state = access.sketch(each.parameter), self._state(each)
            update.clip = self._clip_of(id(each.parameter))
            meeting.updates[names[id(each.parameter)]] = update
        for gathered in self._passes:
            gathered.event.gradients = {names[key]: each for key, each in gathered.gradients.items() if key in names}
            gathered.event.gradient_values = {names[key]: each for key, each in gathered.values.items() if key in names}
            gathered.event.uncleared = [names[key] for key in gathered.uncleared if key in names]
            meeting.passes.append(gathered.event)
        meeting.schedule_steps, meeting.scheduled_at = self._schedule_steps, self._scheduled_at
        meeting.precision, meeting.device, meeting.has_shadow = self._precision, self.device, access.has_shadow
        meeting.gaps, meeting.reduced_at, self._gaps = list(self._gaps.values()), self._reduced_at, {}
        meeting.products = self._products or self._precision
        self._session.sink.send(meeting)
        self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
        if self._counts[optimizer] <= (self._session.orders.restart_after or 0):
            self._restart(held)
        self.inputs.is_first_step, self._skipped, self._schedule_steps = False, 0, 0
        self._forget_step(is_made=True)

    def _restart(self, held: list[Optimized]) -> None:
        tensors = [tensor for each in held for tensor in (each.parameter, *each.state.values())]
        for tensor in filter(self._access.is_tensor, [*tensors, *self._models.buffers]):
            if self._access.dtype(tensor) in UNITS:
                self._access.start_shadow(tensor, np.array(widened(self._access.real(tensor))))
        self._models.sketch_buffers()

    def step_skipped(self) -> None:
        self._skipped += 1
        self._clips.clear()
        self._forget_step(is_made=False)

    def _forget_step(self, is_made: bool) -> None:
        self._attempts += 1
        self._passes, self._updates = [], {}
        self._gifts.step_ends(is_made)
        self._access.restart_trace()

    def _clip_of(self, key: int) -> Clip | None:
        """A master weight's gradient may have been clipped while its original held it."""
        same = [each for each in self._clips if each == key or self._names.get(each) == self._names[key]]
        return [None, *map(self._clips.pop, same)][-1]

    def _state(self, held: Optimized) -> dict[str, Sketch]:
        shape = list(held.parameter.shape)
        return {
            name: self._access.sketch(value)
            for name, value in held.state.items()
            if self._access.is_tensor(value) and list(value.shape) == shape and name != "step"
        }
