"""Watches backward passes and optimizers. An optimizer's arithmetic shows as calls like any other."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
import paddle

from ..events import Backward, Step, Weight
from ..naming import parameter_names
from .calls import Calls
from .hooks import Hooks
from .meeting import Loop
from .optimizers import held
from .sites import unwrapped
from .tensors import dtype_of, has_values, to_array, unreadable, widened

_SAMPLED = 64


class Steps:
    def __init__(self, calls: Calls, hooks: Hooks) -> None:
        self._calls, self._session, self._hooks = calls, calls.session, hooks
        self._is_stepping = False
        """An optimizer may wrap another."""
        self._patched: set[type] = set()
        self.loop: Loop | None = None

    def attach(self) -> None:
        self._calls.gradients.watchers.append(self._report_backward)
        kinds = [paddle.optimizer.Optimizer]
        while kinds:
            kinds += kinds[0].__subclasses__()
            self._patch(kinds.pop(0))

    def _patch(self, kind: type) -> None:
        if kind not in self._patched and issubclass(kind, paddle.optimizer.Optimizer):
            self._patched.add(kind)
            for name, wrap in ("__init__", self._noting), ("step", self._stepping), ("minimize", self._stepping):
                if name in vars(kind):
                    self._session.patch(kind, name, wrap)

    def _noting(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            if paddle.in_dynamic_mode() and self._session.is_recording:
                self._session.optimizer_made(optimizer)
                if self.loop:
                    self.loop.optimizer_made(optimizer)
                for kind in type(optimizer).__mro__:
                    self._patch(kind)

        return init

    def _stepping(self, original: Any) -> Any:
        @functools.wraps(original)
        def step(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_stepping or not paddle.in_dynamic_mode():
                return original(optimizer, *args, **kwargs)
            self._session.before_step(optimizer)
            if not self._session.is_recording:
                return original(optimizer, *args, **kwargs)
            self._hooks.follow_replacements()
            noted = self._before(optimizer)
            if self.loop:
                self.loop.step_begins(optimizer)
            self._is_stepping = self._calls.is_stepping = True
            try:
                result = original(optimizer, *args, **kwargs)
            finally:
                self._is_stepping = self._calls.is_stepping = False
                self._calls.storages.names.clear()
            self._after(optimizer, noted)
            return result

        return step

    def _parameters(self) -> dict[Any, str]:
        roots = [unwrapped(root) for root in list(self._calls.sites.roots)]
        return parameter_names(roots, map(held, self._session.optimizers))

    def _report_backward(self, roots: list[Any]) -> None:
        storages = self._calls.storages
        grads = ((name, parameter._grad_ivar()) for parameter, name in self._parameters().items())
        not_finite = {name: storages.number(grad) for name, grad in grads if _is_plain(grad) and not _is_finite(grad)}
        losses = [storages.tensor(root) for root in roots if _is_plain(root)]
        self._session.sink.send(Backward(self._calls.site(), losses, not_finite))

    def _before(self, optimizer: Any) -> list[tuple[Any, Weight, Any]]:
        with self._calls.aside():
            self._calls.forward_ends()
            names = self._parameters()
            return [self._noted(each, names[each]) for each in held(optimizer) if not each.stop_gradient]

    def _noted(self, parameter: Any, name: str) -> tuple[Any, Weight, Any]:
        grad, storages = parameter._grad_ivar(), self._calls.storages
        weight = Weight(name, int(np.prod(parameter.shape)), dtype_of(parameter), grad is not None)
        for tensor in filter(_is_plain, [parameter, grad]):
            storages.names[storages.number(tensor)] = name
        if paddle.distributed.get_world_size() > 1 and _is_plain(parameter):
            weight.hashes = _hash(parameter), _hash(grad) if _is_plain(grad) else "", ""
        may_lose = _is_plain(parameter) and _is_plain(grad) and parameter.element_size() < 4
        return parameter, weight, to_array(parameter) if may_lose else None

    def _after(self, optimizer: Any, noted: list[tuple[Any, Weight, Any]]) -> None:
        site = self._calls.sites.here(self._session.step, is_stepping=True)
        with self._calls.aside():
            # A loss scaler calls the optimizer even so, which then skips the step by itself.
            is_skipped = bool(getattr(optimizer, "_auxiliary_vars", {}).get("found_inf"))
            has_master = bool(getattr(optimizer, "_master_weights", None))
            weights = [*(_stepped(*each, has_master) for each in noted), *self._left_out()]
        if self.loop:
            self.loop.step_ends(optimizer, is_skipped)
        if is_skipped:
            self._session.step_skipped(site)
            return
        is_replicated = any(isinstance(root, paddle.DataParallel) for root in self._calls.sites.roots)
        rank = paddle.distributed.get_rank()
        self._session.sink.send(Step(site, type(optimizer).__name__, weights, rank, is_replicated))
        self._session.after_step(optimizer)

    def _left_out(self) -> list[Weight]:
        taken = {id(parameter) for optimizer in self._session.optimizers for parameter in held(optimizer)}
        return [
            Weight(name, int(np.prod(parameter.shape)), dtype_of(parameter), True, is_optimized=False)
            for parameter, name in self._parameters().items()
            if id(parameter) not in taken and parameter._grad_ivar() is not None
        ]


def _stepped(parameter: Any, weight: Weight, before: Any, has_master: bool) -> Weight:
    weight.has_gradient |= parameter._grad_ivar() is not None
    if before is not None and not has_master:
        due = widened(to_array(parameter._grad_ivar())) != 0
        weight.due, weight.lost = int(due.sum()), int((due & (to_array(parameter) == before)).sum())
    if weight.hashes:
        weight.hashes = (*weight.hashes[:2], _hash(parameter))
        weight.sample = widened(to_array(parameter)).reshape(-1)[:: 1 + weight.size // _SAMPLED].tolist()
    return weight


def _is_plain(tensor: Any) -> bool:
    return has_values(tensor) and not unreadable(tensor)


def _is_finite(tensor: Any) -> bool:
    return bool(np.isfinite(widened(to_array(tensor))).all())


def _hash(tensor: Any) -> str:
    return hashlib.sha256(to_array(tensor).tobytes()).hexdigest()[:16]
