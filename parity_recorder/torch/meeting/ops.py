"""Runs each op with its shadow, and follows the data through it."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any

import torch

from ...events import Site
from ...meeting.events import Draw
from ...meeting.meetings import Meetings
from ..calls import Calls, flags_of
from ..choices import Choices
from ..doubles import results_of
from ..schemas import Schema, schema_of
from ..shadows import dtype_name
from ..tensors import is_on_meta, tensors_in, to_array, unreadable
from .access import TorchAccess
from .collectives import communicate

_UNSCALING = "aten._amp_foreach_non_finite_check_and_unscale_"


class Ops:
    def __init__(self, calls: Calls, access: TorchAccess, meetings: Meetings) -> None:
        self._calls, self._access, self._meetings = calls, access, meetings
        self._shadows, self._choices = access.shadows, Choices(access.shadows)
        self._shadows.on_gap = self._note_gap
        self._is_telling = True
        """False during an op whose result the training does not read, such as a statistic for a log."""

    def _note_gap(self, name: str, dtype: str) -> None:
        if self._is_telling:
            self._meetings.note_gap(name, dtype)

    def around(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        calls, schema = self._calls, schema_of(func)
        is_audited = calls.session.orders.calls
        run = (
            functools.partial(calls.run, func, args, kwargs) if is_audited else functools.partial(func, *args, **kwargs)
        )
        if schema.kind in ("aside", "allocates"):
            if calls.sites.is_new_node:
                calls.site()
            return run()
        arguments = schema.bind(args, kwargs)
        tensors = tensors_in(arguments.values())
        if is_on_meta(tensors, arguments):
            return run()
        if any(map(unreadable, tensors)):
            return self._unshadowed(schema, arguments, run())
        if schema.kind == "communicates":
            self._meetings.communicated(sum(each.numel() for each in tensors if each.is_floating_point()))
            is_shadowed = self._access.has_shadow
            return communicate(func, schema, arguments, run, self._shadows, calls.aside) if is_shadowed else run()
        return self._computed(func, schema, arguments, run)

    def _computed(self, func: Any, schema: Schema, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        calls, access, inputs = self._calls, self._access, self._meetings.inputs
        site, access.is_autograd_on = calls.site(), torch.is_grad_enabled()
        is_forward = site.phase == "forward" and torch._C._current_autograd_node() is None
        is_draw = schema.kind_for(arguments) == "draws"
        with calls.aside():
            read = tensors_in(value for name, value in arguments.items() if name not in schema.unread)
            read = [] if is_draw and schema.written and len(read) == 1 else list(filter(access.is_tensor, read))
            is_traced = inputs.before_op(read) if is_forward else site.phase != "update"
            if is_traced:
                access.tracer.begin(schema, arguments, site)
            wide = self._shadowed(func, schema, arguments) if access.has_shadow and not is_draw else None
        result = run()
        with calls.aside():
            results = results_of(result)
            made = tensors_in([*results, *(arguments[name] for name in schema.written)])
            if any(map(unreadable, made)):
                return self._unshadowed(schema, arguments, result)
            if is_draw and not schema.draws_on_request:
                self._shadows.forget(made)
            elif access.has_shadow:
                self._is_telling = is_traced or site.phase == "update" or bool(schema.written)
                self._shadows.after(schema, arguments, results, wide)
                self._is_telling = True
                result = self._choices.follow(func, schema, arguments, result, wide)
            if is_forward:
                made = list(filter(access.is_tensor, made))
                has_drawn = made and is_traced and (is_draw or schema.name == "aten.native_dropout")
                inputs.after_op(read, made, _draw(arguments, made[-1], site) if has_drawn else None)
            if is_traced:
                access.tracer.computed(schema, arguments, results, site)
            if is_traced or site.phase == "update":
                self._note_precision(schema, made)
        return result

    def _shadowed(self, func: Any, schema: Schema, arguments: dict[str, Any]) -> list[Any] | None:
        """A loss scaler's kernels insist on float32 for its scale."""
        if schema.name == _UNSCALING:
            self._unscale(arguments["self"], arguments["inv_scale"].double())
        if schema.name.startswith("aten._amp_"):
            written = [arguments["found_inf"]] if schema.name == _UNSCALING else [arguments["self"]]
            for tensor in written:
                self._shadows.drop(tensor)
            return [] if schema.name == _UNSCALING else written
        if schema.name.startswith("aten._fused_") and "grad_scale" in arguments:
            if arguments["found_inf"] is not None and arguments["found_inf"].item():
                return []
            if arguments["grad_scale"] is not None:
                self._unscale(arguments["grads"], 1 / arguments["grad_scale"].double())
            arguments = arguments | {"grad_scale": None, "found_inf": None}
        return self._shadows.before(func, schema, arguments)

    def _unscale(self, gradients: list[Any], factor: Any) -> None:
        for gradient in gradients:
            self._shadows.give(gradient, self._shadows.of(gradient) * factor.item())

    def _unshadowed(self, schema: Schema, arguments: dict[str, Any], result: Any) -> Any:
        """A sparse tensor, for one, has no shadow."""
        with self._calls.aside():
            written = tensors_in(arguments[name] for name in schema.written)
            self._shadows.forget([each for each in written if not unreadable(each)])
            for tensor in tensors_in([*results_of(result), *written]):
                if tensor.is_floating_point():
                    self._meetings.note_gap(schema.name, dtype_name(tensor))
        return result

    def _note_precision(self, schema: Schema, made: list[Any]) -> None:
        if made:
            self._meetings.computed_in(self._access.dtype(made[0]), schema.name)
            if (device := made[0].device.type) != "cpu":
                self._meetings.device = device
                if "tf32" in flags_of(schema.name, device):
                    self._meetings.computed_in("tf32", schema.name)


def _draw(arguments: dict[str, Any], drawn: Any, site: Site) -> Draw:
    numbers = {name: value for name, value in arguments.items() if isinstance(value, float)}
    values = to_array(drawn.float().contiguous().view(-1))
    return Draw(zlib.crc32(values.data) if values.size else 0, values.size, numbers, site)
