"""Watches backward passes, optimizers and loss scalers."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..events import Backward, Step, Weight
from ..naming import parameter_names
from .calls import Calls
from .optimizers import held
from .ranks import ranks
from .sites import unwrapped
from .tensors import dtype_of, tensors_in, to_array, unreadable
from .unwatched import leave_unwatched

_SAMPLED = 64


class Steps:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._session = calls, calls.session
        self._stepping: list[Any] = []
        """An optimizer may wrap another."""
        self._weights: list[tuple[Any, Weight, Any]] = []
        self._ever_held = WeakIdKeyDictionary()
        self._scaler: Any = None
        """The loss scaler whose `step` is running."""

    def attach(self) -> None:
        session = self._session
        session.undo.callback(register_optimizer_step_pre_hook(self._before).remove)
        session.undo.callback(register_optimizer_step_post_hook(self._after).remove)
        session.patch(torch.optim.Optimizer, "__init__", self._noting_optimizers)
        session.patch(torch.autograd, "_engine_run_backward", self._noting_backward)
        session.patch(torch.amp.GradScaler, "step", self._noting_skips)

    def _noting_optimizers(self, original: Any) -> Any:
        @functools.wraps(original)
        def init(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            self._session.optimizer_made(optimizer)

        return init

    def _noting_backward(self, original: Any) -> Any:
        @functools.wraps(original)
        def run(roots: Any, *args: Any, **kwargs: Any) -> Any:
            is_outermost = torch._C._current_autograd_node() is None
            if self._calls.is_watching:
                leave_unwatched(tensors_in([roots]), self._calls)
            result = original(roots, *args, **kwargs)
            if is_outermost and kwargs.get("accumulate_grad") and self._calls.is_watching:
                with self._calls.aside():
                    self._report_backward(tensors_in([roots]))
            return result

        return run

    def _noting_skips(self, original: Any) -> Any:
        @functools.wraps(original)
        def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            self._scaler = scaler
            try:
                result = original(scaler, optimizer, *args, **kwargs)
            finally:
                self._scaler = None
            if self._calls.is_watching and self._has_overflowed(scaler, optimizer):
                self._session.step_skipped(self._calls.site())
            return result

        return step

    def _has_overflowed(self, scaler: Any, optimizer: Any) -> bool:
        if scaler is None or not scaler.is_enabled():
            return False
        with self._calls.aside():
            return any(found.item() for found in scaler._found_inf_per_device(optimizer).values())

    def _parameters(self) -> dict[Any, str]:
        roots = [unwrapped(root) for root in list(self._calls.sites.roots)]
        return parameter_names(roots, map(held, self._session.optimizers))

    def _report_backward(self, roots: list[Any]) -> None:
        storages = self._calls.storages
        grads = ((name, parameter.grad) for parameter, name in self._parameters().items() if parameter.is_leaf)
        not_finite = {name: storages.number(grad) for name, grad in grads if _is_plain(grad) and not _is_finite(grad)}
        losses = [storages.tensor(root) for root in roots if _is_plain(root)]
        self._session.sink.send(Backward(self._calls.site(), losses, not_finite))

    def _before(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling():
            return
        self._stepping.append(optimizer)
        if len(self._stepping) > 1:
            return
        self._session.before_step(optimizer)
        if not self._session.is_recording:
            return
        self._calls.is_stepping = True
        with self._calls.aside():
            names = self._parameters()
            self._weights = [
                self._noted(each, names[each], optimizer) for each in held(optimizer) if each.requires_grad
            ]

    def _noted(self, parameter: Any, name: str, optimizer: Any) -> tuple[Any, Weight, Any]:
        grad, storages = parameter.grad, self._calls.storages
        weight = Weight(name, parameter.numel(), dtype_of(parameter), grad is not None)
        for tensor in filter(_is_plain, [parameter, grad, *optimizer.state.get(parameter, {}).values()]):
            storages.names[storages.number(tensor)] = name
        if ranks()[1] > 1 and _is_plain(parameter):
            weight.hashes = _hash(parameter), _hash(grad) if _is_plain(grad) else "", ""
        may_lose = _is_plain(parameter) and _is_plain(grad) and parameter.element_size() < 4
        has_rate = any(group.get("lr", 1) for group in optimizer.param_groups)
        return parameter, weight, parameter.detach().clone() if may_lose and has_rate else None

    def _after(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or optimizer not in self._stepping:
            return
        del self._stepping[self._stepping.index(optimizer) :]
        if self._stepping or not self._session.is_recording:
            return
        site, self._calls.is_stepping = self._calls.site(), False
        self._calls.storages.names.clear()
        # A fused optimizer is called even so, and skips the step by itself.
        if self._has_overflowed(self._scaler, optimizer):
            return
        with self._calls.aside():
            weights = [*(self._stepped(*noted) for noted in self._weights), *self._left_out()]
        self._weights = []
        is_replicated = any(type(root).__name__ == "DistributedDataParallel" for root in self._calls.sites.roots)
        rank, _ = ranks()
        self._session.sink.send(Step(site, type(optimizer).__name__, weights, rank, is_replicated))
        self._session.after_step(optimizer)

    def _stepped(self, parameter: Any, weight: Weight, before: Any) -> Weight:
        weight.has_gradient |= parameter.grad is not None
        if before is not None and parameter.grad is not None:
            due = parameter.grad != 0
            weight.due, weight.lost = int(due.sum()), int((due & (parameter == before)).sum())
        if weight.hashes:
            weight.hashes = (*weight.hashes[:2], _hash(parameter))
            weight.sample = parameter.detach().flatten()[:: 1 + weight.size // _SAMPLED].double().tolist()
        return weight

    def _left_out(self) -> list[Weight]:
        taken = self._ever_held
        taken.update((parameter, None) for optimizer in self._session.optimizers for parameter in held(optimizer))
        return [
            Weight(name, parameter.numel(), dtype_of(parameter), True, is_optimized=False)
            for parameter, name in self._parameters().items()
            if parameter not in taken and parameter.is_leaf and parameter.grad is not None
        ]


def _is_plain(tensor: Any) -> bool:
    """Not a shard, a sparse tensor or another kind whose memory is not its values."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not unreadable(tensor) and not tensor.is_meta


def _is_finite(tensor: Any) -> bool:
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def _hash(tensor: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(to_array(tensor)).data).hexdigest()[:16]
