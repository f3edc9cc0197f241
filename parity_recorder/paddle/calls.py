"""Reports each outermost call of Paddle's API."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle

from ..events import Begin, End, Site, Tensor, Unseen
from ..session import Session
from .gradients import Gradients
from .hooks import Function
from .reruns import FAILURES, Call, RandomState, Slot, replayed
from .shadows import Shadows
from .sites import Sites
from .tensors import (
    FLOATS,
    Storages,
    dtype_of,
    from_array,
    has_values,
    instances,
    is_same,
    mapped,
    to_array,
    unreadable,
    widened,
)

_OUTSIDE = re.compile(r"paddle\.(_legacy_C_ops\.|_C_ops\.(_run_|run_program))")
_COMMUNICATING = re.compile(
    r"paddle\._C_ops\.(c_|all_|barrier|broadcast_?$|reduce_?$|reduce_scatter|send_v2|recv_v2|global_|mp_|partial_"
    r"|sync_batch_norm|reshard|dist_)"
)
_COMPUTING_AND_DRAWING = re.compile(r".*(attn|attention|rnn|lstm|fused|dropout|rrelu|softmax)")
_DROPOUT = "paddle.nn.functional.dropout"


class Taped(NamedTuple):
    call: Call
    inputs: list[Tensor]
    read: list[Hashable]
    written: list[Hashable]


class Lack(NamedTuple):
    """Why a call cannot be judged."""

    reason: str
    is_arithmetic: bool = True


class Calls:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.sites, self.storages = Sites(), Storages()
        self.shadows = Shadows(self.storages)
        self.gradients = Gradients(self)
        self.is_stepping = False
        self.shadows_on = session.orders.shadow != "none"
        self.defined = frozenset(session.orders.defined)
        self.on_arguments: Callable[[dict[str, Any]], None] | None = None
        """After each call, it is shown the arguments by name. Their tensors are `Slot`s."""
        self.tape: list[Taped] | None = None
        """While it is a list, it takes each call."""
        self._thread = threading.local()

    @property
    def is_watching(self) -> bool:
        """Not in a data loader's thread or worker, whose calls make the data."""
        if getattr(self._thread, "is_aside", False) or not self.session.is_recording or not paddle.in_dynamic_mode():
            return False
        target = getattr(threading.current_thread(), "_target", None)
        is_loader = getattr(target, "__module__", "").startswith("paddle.io.")
        return not is_loader and paddle.io.get_worker_info() is None

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For the recorder's own calls, and for those that make up one of Paddle's functions."""
        was_aside, self._thread.is_aside = getattr(self._thread, "is_aside", False), True
        try:
            yield
        finally:
            self._thread.is_aside = was_aside

    def site(self) -> Site:
        return self.sites.here(self.session.step, self.is_stepping, self.gradients.is_running)

    def unseen(self, name: str, reason: str, is_arithmetic: bool = True, site: Site | None = None) -> None:
        self.session.sink.send(Unseen(name, reason, site or self.site(), is_arithmetic))

    def forward_ends(self) -> None:
        if self.session.orders.shadow == "first_forward":
            self.shadows_on = False
            self.shadows.clear()

    def run(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.is_watching:
            with self.aside():
                tensors: list[Any] = []
                if lack := _why_unseen(function, args, kwargs, function.name in self.defined):
                    self.unseen(function.name, *lack)
                    return function.run(*args, **kwargs)
                call = Call(function, args, kwargs, tensors)
                if not _is_taken_apart(call):
                    return self._reported(call, tensors, lambda: function.run(*args, **kwargs))
        return function.run(*args, **kwargs)

    def _reported(self, call: Call, tensors: list[Any], run: Callable[[], Any]) -> Any:
        site, number, send = self.site(), next(self.session.call_ids), self.session.sink.send
        inputs = [self.storages.tensor(tensor) for tensor in tensors]
        read = [] if self.tape is None else list(map(self.storages.place, tensors))
        edges = self.gradients.edges_of(tensors)
        wide = [self.shadows.array(*each) for each in _with_values(tensors, inputs)] if self.shadows_on else None
        state, arguments = RandomState(), call.plain(inputs)
        if call.name == _DROPOUT:
            arguments["mask"] = self._mask(call, inputs, arguments, state)
        device = "cpu" if not tensors or tensors[0].place.is_cpu_place() else paddle.get_device().partition(":")[0]
        begin = Begin(
            number, call.name, arguments, list(arguments)[: call.is_in_place], site, device, _flags(call.name, device)
        )
        if tensors:
            send(begin)
        result = run()
        written = _find_outputs(call, tensors, inputs, result)
        outputs = call.pick(tensors, result)
        lack = self._why_not_judged(call, tensors, outputs, state)
        if lack or not outputs:
            if tensors:
                send(End(number, []))
            if lack:
                self.unseen(call.name, *lack)
            return result
        self._pass_name_on(inputs, outputs)
        events = [self.storages.tensor(tensor) for tensor in outputs]
        drift = None if wide is None else self._shadow(call, tensors, wide, outputs, events)
        if tensors:
            send(self._ending(number, call, inputs, events, written, drift))
            self.gradients.follow(call, begin, inputs, wide, edges, outputs)
        if self.tape is not None:
            self.tape.append(Taped(call, inputs, read, list(map(self.storages.place, outputs))))
        if self.on_arguments:
            self.on_arguments(call.arguments or {})
        return result

    def _ending(
        self, number: int, call: Call, inputs: list[Tensor], events: list[Tensor], written: dict[str, Any], drift: Any
    ) -> End:
        after = iter(events[len(events) - len(instances(Slot, written)) :])
        end = End(number, events[: len(events) - len(instances(Slot, written))], drift=drift)
        end.written = mapped(written, lambda each: next(after) if isinstance(each, Slot) else None)
        if self.session.orders.calls and call.name not in self.defined and any(each.dtype in FLOATS for each in events):
            end.replayed = replayed(call, lambda twin, arrays: twin.values(arrays, is_wide=True)[0], inputs)
        return end

    def _why_not_judged(self, call: Call, tensors: list[Any], outputs: list[Any], state: RandomState) -> Lack | None:
        if odd := next(filter(None, map(unreadable, outputs)), None):
            return Lack(f"it gives a {odd} tensor")
        if call.name != _DROPOUT and state.has_moved():
            return Lack("it draws random numbers", bool(_COMPUTING_AND_DRAWING.match(call.name)))
        dtypes = {dtype_of(each) for each in (*tensors, *outputs)}.intersection(FLOATS)
        is_mixed = paddle.base.core._get_amp_attrs()._amp_level != paddle.base.core.AmpLevel.O0
        return Lack("auto_cast converts its operands out of sight") if is_mixed and len(dtypes) > 1 else None

    def _mask(self, call: Call, inputs: list[Tensor], arguments: dict[str, Any], state: RandomState) -> Tensor:
        """The same draw on ones shows the mask also where the input is zero."""
        x = inputs[0].values
        ones = np.full(x.shape, 0x3F80 if x.dtype == np.uint16 else 1, x.dtype)
        call.random, call.outputs = state, [(False, 0)]
        kept = widened(call.values([ones, *(each.values for each in inputs[1:])], is_wide=False)[0][0])
        p = float(arguments["p"].values.item() if isinstance(arguments["p"], Tensor) else arguments["p"])
        if arguments["mode"] == "upscale_in_train":
            scale = 1 / (1 - p) if arguments["training"] and p < 1 else 1.0
        else:
            scale = 1.0 if arguments["training"] else 1 - p
        mask = np.asarray(kept != 0)
        call.in_float64 = lambda x, *_: x * from_array(mask * scale, x.place)
        return self.storages.apart(mask)

    def _shadow(
        self, call: Call, tensors: list[Any], wide: list[Any], outputs: list[Any], events: list[Tensor]
    ) -> tuple[float, float] | None:
        floats = [position for position, each in enumerate(events) if each.dtype in FLOATS]
        # A weight starts from the values that it really has, and an optimizer's constants from those that were meant.
        if not floats or (call.is_in_place and not tensors and not self.is_stepping):
            return None
        try:
            shadows, after = call.values(wide, is_wide=True)
        except FAILURES:
            return None
        # The shadow of an optimizer's state may move where the real one does not.
        for tensor, shadow, before in zip(tensors, after, wide, strict=True):
            if call.is_in_place and has_values(shadow) and not is_same(array := to_array(shadow), before):
                self.shadows.assign(tensor, array)
        for position in floats:
            self.shadows.assign(outputs[position], shadows[position], events[position].values)
        with np.errstate(all="ignore"):
            return self.shadows.drift(tensors, outputs[floats[0]], events[floats[0]].values, shadows[floats[0]])

    def _pass_name_on(self, inputs: list[Tensor], outputs: list[Any]) -> None:
        """In an optimizer's step, a temporary belongs to the parameter that it is computed from."""
        if len(owners := {each.name for each in inputs if each.name}) == 1:
            for tensor in outputs:
                self.storages.names.setdefault(self.storages.number(tensor), *owners)


def _flags(op: str, device: str) -> list[str]:
    """Paddle's own switch for TF32 reaches neither a convolution's gradients nor recurrent layers."""
    has_tf32 = device == "gpu" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    has_tf32 = has_tf32 and ("conv" in op or "rnn" in op or paddle.base.core.get_cublas_switch())
    return ["float32_constants", *["tf32"] * bool(has_tf32)]


def _with_values(tensors: list[Any], events: list[Tensor]) -> Iterator[tuple[Any, Any]]:
    return zip(tensors, (each.values for each in events), strict=True)


def _why_unseen(function: Function, args: Any, kwargs: dict[str, Any], is_defined: bool) -> Lack | None:
    if _OUTSIDE.match(function.name) and not is_defined:
        return Lack("it is an outside kernel, a legacy one or a compiled program")
    if _COMMUNICATING.match(function.name):
        return Lack("it communicates between ranks", "norm" in function.name or "softmax" in function.name)
    if kwargs.get("out") is not None:
        return Lack("it writes to `out`")
    tensors = instances(paddle.Tensor, (args, kwargs))
    if is_defined and function.name.startswith("paddle._C_ops.") and function.name.endswith("_"):
        # An optimizer's kernel must do with a sparse gradient what it would with the dense one.
        tensors = [each for each in tensors if each is tensors[0] or not each.is_selected_rows()]
    odd = next(filter(None, map(unreadable, tensors)), None)
    return Lack(f"it takes a {odd} tensor") if odd else None


def _is_taken_apart(call: Call) -> bool:
    """Attention with dropout shows as its parts, so that the mask can be seen."""
    return call.arguments is None or bool(call.arguments.get("dropout_p") and call.arguments.get("training"))


def _find_outputs(call: Call, tensors: list[Any], inputs: list[Tensor], result: Any) -> dict[str, Any]:
    """Sets the call's outputs. Gives the arguments that it wrote to and did not return, which are the last of them."""
    given, arguments = instances(paddle.Tensor, result), call.arguments or {}
    call.outputs = [(False, position) for position, each in enumerate(given) if has_values(each)]
    if not call.may_write or not tensors:
        return {}
    changed = {at for at, each in enumerate(_with_values(tensors, inputs)) if not _is_unchanged(*each)}
    if call.is_in_place:
        target = next((at for at, each in enumerate(tensors) if given and each is given[0]), 0)
        addresses = {each.data_ptr() for each in tensors if each._is_initialized() and each.is_dense()}
        call.outputs = [each for each in call.outputs if given[each[1]].data_ptr() not in addresses]
        if Slot(target) in [each for each in arguments.values() if isinstance(each, Slot)]:
            call.outputs.insert(0, (True, target))
            changed.discard(target)
        else:
            changed.add(target)
    written = {
        name: value
        for name, value in arguments.items()
        if any(slot.position in changed for slot in instances(Slot, value))
    }
    call.outputs += [(True, slot.position) for slot in instances(Slot, written)]
    return written


def _is_unchanged(tensor: Any, before: Any) -> bool:
    return not has_values(tensor) or is_same(to_array(tensor), before)
