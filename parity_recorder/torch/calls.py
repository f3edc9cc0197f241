"""Reports each op that the dispatcher runs."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ..events import Begin, End, Site, Unseen
from ..session import Session
from .doubles import also_written, replayed, results_of
from .schemas import Schema, schema_of
from .shadows import Shadows
from .sites import Sites
from .tensors import Storages, is_on_meta, mapped, tensors_in, unreadable

_REASONS = {
    "draws": "it draws random numbers",
    "communicates": "it communicates between ranks",
    "outside": "it is an outside kernel",
}
_KEYS = torch._C._TorchDispatchModeKey
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


class Calls:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.sites, self.storages, self.shadows = Sites(), Storages(), Shadows()
        self.is_stepping = False
        self.tape: Any = None
        """While it is set, it is shown every op."""
        self.watcher: Any = None
        """If it is set, every op runs through its `around`."""
        self._unwritten: set[int] = set()
        """The storages that have been allocated, and that no op has written yet."""
        self._defined = frozenset(session.orders.defined)
        self._shadows_on = session.orders.shadow != "none"
        self._thread = threading.local()

    @property
    def is_watching(self) -> bool:
        """Not in a data loader's worker, whose ops make the data."""
        is_aside = getattr(self._thread, "is_aside", False)
        return self.session.is_recording and not is_aside and torch.utils.data.get_worker_info() is None

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For the recorder's own ops, which neither it nor the program's modes may see."""
        was_aside, self._thread.is_aside = getattr(self._thread, "is_aside", False), True
        try:
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch._C._DisableAutocast(),
                torch.no_grad(),
            ):
                yield
        finally:
            self._thread.is_aside = was_aside

    def site(self) -> Site:
        return self.sites.here(self.session.step, self.is_stepping)

    def unseen(self, name: str, reason: str, is_arithmetic: bool = True) -> None:
        if self.is_watching:
            self.session.sink.send(Unseen(name, reason, self.site(), is_arithmetic))

    def end_first_forward(self) -> None:
        # A meeting keeps shadows of its own.
        if self._shadows_on and (self.session.orders.shadow == "first_forward" or self.session.orders.meet):
            self._shadows_on = False
            self.shadows.clear()

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (tape := self.tape) is None:
            return self._run(func, args, kwargs)
        arguments = schema_of(func).bind(args, kwargs)
        with self.aside():
            tape.before(func, arguments)
        tape.after(func, arguments, result := self._run(func, args, kwargs))
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        schema = schema_of(func)
        if schema.kind in ("aside", "allocates"):
            if self.sites.is_new_node:
                self.site()
            result = func(*args, **kwargs)
            if schema.kind == "allocates" and not unreadable(result) and result.is_floating_point() and result.numel():
                self._unwritten.add(self.storages.number(result))
            return result
        arguments = schema.bind(args, kwargs)
        tensors = tensors_in(arguments.values())
        if is_on_meta(tensors, arguments):
            return func(*args, **kwargs)
        odd = next(filter(None, map(unreadable, tensors)), None)
        if self._unwritten and not odd:
            self._notice_outside_writes(schema, arguments)
        reason = f"it takes a {odd} tensor" if odd else _REASONS.get(schema.kind_for(arguments))
        if reason is None:
            return self._reported(func, args, kwargs, schema, arguments)
        # An attention kernel that draws its dropout mask also computes.
        is_aside = schema.kind == "communicates" or (schema.kind == "draws" and not schema.draws_on_request)
        self.unseen(schema.name, reason, not is_aside)
        result = func(*args, **kwargs)
        if self._shadows_on and not odd:
            with self.aside():
                self.shadows.forget(tensors_in(arguments[name] for name in schema.written))
        return result

    def _notice_outside_writes(self, schema: Schema, arguments: dict[str, Any]) -> None:
        """A Triton kernel, or NumPy, fills a tensor that PyTorch has only allocated."""
        fills = schema.kind != "computes" or arguments.get("beta") == 0
        for name, value in arguments.items():
            for number in self._unwritten.intersection(map(self.storages.number, tensors_in([value]))):
                if name in schema.written or fills or name not in schema.unread:
                    self._unwritten.remove(number)
                if not (fills or name in schema.unread or name in schema.written):
                    self.unseen(
                        "outside kernel", f"it fills an operand of {schema.name}, and does not pass the dispatcher"
                    )

    def _reported(self, func: Any, args: Any, kwargs: dict[str, Any], schema: Schema, arguments: dict[str, Any]) -> Any:
        session, site, number = self.session, self.site(), next(self.session.call_ids)
        if site.phase != "forward":
            self.end_first_forward()
        with self.aside():
            session.sink.send(self._beginning(number, schema, arguments, site))
            replay = None if schema.name in self._defined else replayed(func, schema, arguments)
            shadows = self.shadows.before(func, schema, arguments) if self._shadows_on else None
        result = func(*args, **kwargs)
        with self.aside():
            results = results_of(result)
            if odd := next(filter(None, map(unreadable, tensors_in(results))), None):
                session.sink.send(End(number, []))
                session.sink.send(Unseen(schema.name, f"it gives a {odd} tensor", site))
                return result
            self._pass_names_on(arguments, results)
            written = {
                name: self.storages.plain(each) for name, each in also_written(schema, arguments, results).items()
            }
            drift = self.shadows.after(schema, arguments, results, shadows) if self._shadows_on else None
            session.sink.send(End(number, self.storages.plain(results), written, replay, drift))
        return result

    def _beginning(self, number: int, schema: Schema, arguments: dict[str, Any], site: Site) -> Begin:
        devices = (tensor.device.type for tensor in tensors_in(arguments.values()))
        device = next((each for each in devices if each != "cpu"), "cpu")
        # Of what is only overwritten, the shape and the dtype say all.
        blank = {
            name: mapped(arguments[name], lambda each: each.new_zeros(()).expand(each.shape)) for name in schema.unread
        }
        plain = {name: self.storages.plain(value) for name, value in (arguments | blank).items()}
        return Begin(number, schema.name, plain, list(schema.written), site, device, flags_of(schema.name, device))

    def _pass_names_on(self, arguments: dict[str, Any], results: list[Any]) -> None:
        """In an optimizer's step, a temporary belongs to the parameter that it is computed from."""
        if names := self.storages.names:
            owners = [names.get(self.storages.number(each), "") for each in tensors_in(arguments.values())]
            is_list = len(results) == 1 and isinstance(results[0], list)
            for position, tensor in enumerate(tensors_in(results)):
                own = owners[position : position + 1] if is_list else owners
                names.setdefault(self.storages.number(tensor), next(filter(None, own), ""))


def flags_of(op: str, device: str) -> list[str]:
    if device != "cuda":
        return []
    matmul, by_cudnn = torch.backends.cuda.matmul, "conv" in op or "rnn" in op
    precision = (torch.backends.cudnn.conv if by_cudnn else matmul).fp32_precision
    half_sums = matmul.allow_bf16_reduced_precision_reduction or matmul.allow_fp16_reduced_precision_reduction
    return ["tf32"] * (precision == "tf32") + ["half_sums"] * bool(half_sums and op.endswith("mm"))


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self._calls = calls

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or else `torch.compile` would quietly run the model uncompiled."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._calls.is_watching or _is_tracing(types):
            return func(*args, **kwargs)
        if not isinstance(func, torch._ops.OpOverload):
            self._calls.unseen(func.name(), "it is a higher-order op")
            return func(*args, **kwargs)
        if any(each.__torch_dispatch__ is not _PLAIN_DISPATCH for each in types):
            # A subclass such as DTensor turns the op into ops on plain tensors, and those come here.
            return NotImplemented
        if torch.is_inference_mode_enabled() and _is_composite(func):
            # Autograd, which takes composite ops apart before they come here, is off.
            with self:
                return func.decompose(*args, **kwargs)
        if watcher := self._calls.watcher:
            return watcher.around(func, args, kwargs)
        return self._calls.run(func, args, kwargs)


def _is_tracing(types: Any) -> bool:
    """As `torch.export` does, with tensors that have no values."""
    modes = map(torch._C._get_dispatch_mode, (_KEYS.FAKE, _KEYS.PROXY, _KEYS.FUNCTIONAL))
    return any(modes) or any(each.__name__ in ("FakeTensor", "FunctionalTensor") for each in types)


def _is_composite(func: Any) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    return bool(has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"))
