"""Runs one side of a comparison in this process: every op has a shadow, and only the telling calls go to the judge."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any
from unittest.mock import patch

import torch

from ..events import End, Site
from ..products import is_product
from ..session import Session
from .calls import Calls, Mode
from .choices import Choices
from .doubles import also_written, replayed, results_of
from .schemas import Schema, schema_of
from .shadows import dtype_name, is_inexact
from .tensors import is_on_meta, mapped, tensors_in, unreadable
from .tracing import TorchTracer

_SMALL = 1 << 16
_GROWTH = 4
"""A result that is this much further from its shadow than its inputs and its own rounding are may hide a fault."""
_WIDE_ROUNDINGS = 16
_NO_SHADOW = 0.25


class ComparedCalls(Calls):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.choices: Choices | None = Choices(self.shadows)
        self.tracer: TorchTracer | None = None
        self.corrections: Mapping[int, Any] = {}
        """By a value's id, the array that it is replaced by."""
        self.on_draw: Callable[[Schema, dict[str, Any], Any, Site], None] | None = None
        self.judged: set[Any] | None = None
        """The kinds of call that have gone to the judge. With None, none goes."""
        self.product_dtypes: set[Any] = set()
        self.ignored_labels: set[int] = set()
        self.escaped: str | None = None
        """The dtype of a tensor that has gone to NumPy."""

    def unseen(self, name: str, reason: str, is_arithmetic: bool = True) -> None:
        if is_arithmetic and self.is_watching:
            narrowest = max(self.product_dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
            self.shadows.on_gap(name, str(narrowest).removeprefix("torch."))

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        schema = schema_of(func)
        if schema.kind in ("aside", "allocates"):
            if self.escaped and schema.name == "aten.lift_fresh" and is_inexact(args[0]):
                self.shadows.on_gap("code in NumPy", self.escaped)
            return self._run(func, args, kwargs)
        arguments, site = schema.bind(args, kwargs), self.site()
        tensors = tensors_in(arguments.values())
        if is_on_meta(tensors, arguments):
            return func(*args, **kwargs)
        if "ignore_index" in arguments:
            self.ignored_labels.add(arguments["ignore_index"])
        is_odd, kind = any(map(unreadable, tensors)), schema.kind_for(arguments)
        if self._unwritten and not is_odd:
            self._notice_outside_writes(schema, arguments)
        if not is_odd and kind in ("computes", "outside"):
            return self._shadowed(func, args, kwargs, schema, arguments, site)
        with self.aside():
            if self.tracer and not is_odd:
                self.tracer.begin(schema, {}, site)
        result = func(*args, **kwargs)
        if is_odd or kind != "draws" or schema.draws_on_request:
            self.unseen(schema.name, "")
        with self.aside():
            written = tensors_in(arguments[name] for name in schema.written)
            self.shadows.forget([each for each in written if not unreadable(each)])
            if not is_odd and kind == "draws" and self.on_draw:
                self.on_draw(schema, arguments, result, site)
            if self.tracer and not is_odd:
                self.tracer.computed(schema, arguments, results_of(result), site)
        return result

    def _shadowed(
        self, func: Any, args: Any, kwargs: dict[str, Any], schema: Schema, arguments: dict[str, Any], site: Site
    ) -> Any:
        tensors = tensors_in(arguments.values())
        kind = schema.name, *((each.dtype, each.shape, each.stride()) for each in tensors)
        is_due = self.judged is not None and schema.kind == "computes" and kind not in self.judged
        with self.aside():
            is_small = is_due and sum(each.numel() for each in tensors) <= _SMALL
            before = self._copied(schema, arguments) if is_small else arguments
            if self.tracer:
                self.tracer.begin(schema, arguments, site)
            wide = self.shadows.before(func, schema, arguments)
        result = func(*args, **kwargs)
        results = results_of(result)
        made = [each for each in tensors_in(results) if is_inexact(each)]
        if any(map(unreadable, tensors_in(results))):
            self.unseen(schema.name, "")
            return result
        with self.aside():
            drift = self.shadows.after(schema, arguments, results, wide)
            if schema.kind == "outside" and drift and not drift[1] < _NO_SHADOW:
                # It took float64 for its own dtype.
                self.shadows.after(schema, arguments, results, None)
                self.shadows.forget(made)
            if made and is_product(schema.name):
                self.product_dtypes.add(made[0].dtype.to_real())
            has_jumped = bool(made and drift and drift[1] > _GROWTH * max(drift[0], _rounding(made[0])))
            can_tell = self.judged is not None and schema.kind == "computes" and (is_small or not schema.written)
            if can_tell and (is_small or (has_jumped and (kind, site.module) not in (self.judged or ()))):
                self._report(func, schema, before, arguments, results, site)
                assert self.judged is not None
                self.judged.update([kind, (kind, site.module)])
            if self.choices:
                result = self.choices.follow(func, schema, arguments, result, wide)
            if self.tracer:
                self._correct(self.tracer.computed(schema, arguments, results, site))
        return result

    def _copied(self, schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
        """What an op overwrites may be another of its arguments too."""
        return {name: mapped(value, torch.clone) for name, value in arguments.items()} if schema.written else arguments

    def _report(
        self,
        func: Any,
        schema: Schema,
        before: dict[str, Any],
        after: dict[str, Any],
        results: list[Any],
        site: Site,
    ) -> None:
        number, plain = next(self.session.call_ids), self.storages.plain
        self.session.sink.send(self._beginning(number, schema, before, site))
        replay = None if schema.name in self._defined else replayed(func, schema, before)
        written = {name: plain(each) for name, each in also_written(schema, after, results).items()}
        self.session.sink.send(End(number, plain(results), written, replay))

    def _correct(self, made: Mapping[int, Any]) -> None:
        for number in made.keys() & self.corrections.keys():
            values = torch.as_tensor(self.corrections[number], device=made[number].device)
            made[number].copy_(values)
            self.shadows.give(made[number], values)


def _rounding(tensor: Any) -> float:
    return float(torch.finfo(tensor.dtype).eps / 2 * (1 if tensor.element_size() < 4 else _WIDE_ROUNDINGS))


class ComparedSession(Session):
    """It may be entered again and again, and keeps its shadows."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.calls = ComparedCalls(self)
        self.common_dtype: str | None = None

    def attach(self) -> None:
        for owner, name, wrap in (
            (torch.Tensor, "numpy", self._leaving),
            (torch.Tensor, "data_ptr", self._exposing),
            (torch.Tensor, "tolist", self._listing),
            (torch, "tensor", self._making),
        ):
            self.undo.enter_context(patch.object(owner, name, _as_method(wrap, getattr(owner, name))))
        self.undo.enter_context(Mode(self.calls))

    def _has_shadow(self, tensor: Any) -> bool:
        return self.calls.is_watching and not unreadable(tensor) and self.calls.shadows.has(tensor)

    def _exposing(self, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if self._has_shadow(tensor):
            with self.calls.aside():
                self.calls.shadows.expose(tensor)
        return original(tensor, *args, **kwargs)

    def _leaving(self, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if self.calls.is_watching and is_inexact(tensor):
            self.calls.escaped = dtype_name(tensor)
        return self._exposing(original, tensor, *args, **kwargs)

    def _listing(self, original: Any, tensor: Any) -> Any:
        """As with `item`, Python sees the shadow's numbers."""
        if not self._has_shadow(tensor) or not self.calls.choices:
            return original(tensor)
        with self.calls.aside():
            return original(self.calls.shadows.of(tensor))

    def _making(self, original: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        """A constant's shadow is the number that the program wrote, unless both sides would round it alike."""
        made = original(data, *args, **kwargs)
        if made.element_size() < 4 and dtype_name(made) == self.common_dtype:
            return made
        if self.calls.is_watching and made.is_floating_point() and not made.is_meta and not torch.is_tensor(data):
            with self.calls.aside():
                self.calls.shadows.give(made, original(data, dtype=torch.float64, device=made.device))
        return made


def _as_method(wrap: Callable[..., Any], original: Any) -> Any:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrap(original, *args, **kwargs)

    return call
