"""Watches the training loop: backward passes, loss scalers, clipping, schedules and optimizers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.hooks import unserializable_hook

from ...attaching import when_imported
from ...meeting.meetings import Meetings
from ..calls import Calls
from ..optimizers import optimized
from ..tensors import tensors_in
from .access import TorchAccess
from .ops import Ops


class Loop:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._session = calls, calls.session
        self._access = TorchAccess(calls)
        self._meetings = Meetings(calls.session, self._access)
        self._stepping: list[Any] = []
        """An optimizer may wrap another."""
        self._steps_begun = 0
        self._withheld: list[tuple[Any, Any]] | None = None
        """The gradients of a step that is left out."""
        self._is_clipping = False

    def attach(self) -> None:
        """Before the hooks that count the steps, since those end the program."""
        session, meetings = self._session, self._meetings
        self._calls.watcher = Ops(self._calls, self._access, meetings)
        session.undo.callback(register_optimizer_step_pre_hook(self._before).remove)
        session.undo.callback(register_optimizer_step_post_hook(self._after).remove)
        session.patch(torch.autograd, "_engine_run_backward", self._noting_backward)
        session.patch(torch.amp.GradScaler, "step", self._noting_skips)
        self._after_method(torch.amp.GradScaler, "scale", self._note_scale)
        self._after_method(torch.optim.Optimizer, "__init__", meetings.optimizer_made)
        self._after_method(torch.optim.lr_scheduler.LRScheduler, "step", self._note_schedule)
        # `Tensor` only inherits this method.
        torch.Tensor.numpy = torch.Tensor.numpy
        session.undo.callback(delattr, torch.Tensor, "numpy")
        self._after_method(torch.Tensor, "numpy", self._access.shadows.expose)
        for owner in torch.nn.utils, torch.nn.utils.clip_grad:
            for name in "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_":
                if name in vars(owner):
                    session.patch(owner, name, self._noting_clips)
        session.undo.callback(when_imported("torch._inductor.output_code", self._watch_inductor))

    def _after_method(self, owner: Any, name: str, note: Callable[[Any], None]) -> None:
        """`note` is shown the method's object."""

        def show(shown: Any, *rest: Any) -> None:
            if self._is_on:
                with self._calls.aside():
                    note(shown)

        self._session.patch_method(owner, name, after=show)

    @property
    def _is_on(self) -> bool:
        return not torch.compiler.is_compiling() and self._calls.is_watching

    def _note_scale(self, scaler: Any) -> None:
        self._meetings.scale = scaler.get_scale()

    def _note_schedule(self, schedule: Any) -> None:
        self._meetings.schedule_stepped(is_start=schedule.last_epoch <= 0)

    def _watch_inductor(self, output_code: Any) -> None:
        self._after_method(output_code.CompiledFxGraph, "__call__", self._give_up_shadows)

    def _give_up_shadows(self, region: Any) -> None:
        """Inductor's kernels write where the dispatcher does not see it."""
        self._access.has_shadow = False
        self._access.shadows.clear()

    def _noting_backward(self, original: Any) -> Any:
        @functools.wraps(original)
        def run(roots: Any, *args: Any, **kwargs: Any) -> Any:
            if not (self._is_on and kwargs.get("accumulate_grad")) or torch._C._current_autograd_node() is not None:
                return original(roots, *args, **kwargs)
            with self._calls.aside():
                self._meetings.pass_begins(tensors_in([roots]))
                trained = self._meetings.trained()
            hooks = [each.register_hook(self._arrival(each)) for each in trained]
            try:
                return original(roots, *args, **kwargs)
            finally:
                for hook in hooks:
                    hook.remove()
                with self._calls.aside():
                    self._meetings.pass_ends()

        return run

    def _arrival(self, parameter: Any) -> Any:
        def note(gradient: Any) -> None:
            with self._calls.aside():
                self._meetings.gradient_arrives(parameter, gradient)

        return unserializable_hook(note)

    def _noting_skips(self, original: Any) -> Any:
        @functools.wraps(original)
        def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            begun = self._steps_begun
            result = original(scaler, optimizer, *args, **kwargs)
            if self._is_on and scaler.is_enabled() and begun == self._steps_begun:
                self._meetings.step_skipped()
            return result

        return step

    def _noting_clips(self, original: Any) -> Any:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def clip(*args: Any, **kwargs: Any) -> Any:
            if not self._is_on or self._is_clipping:
                return original(*args, **kwargs)
            bound = signature.bind(*args, **kwargs)
            given, limit = list(bound.arguments.values())[:2]
            parameters = bound.arguments["parameters"] = [given] if isinstance(given, torch.Tensor) else list(given)
            with self._calls.aside():
                kind = "value" if "clip_value" in bound.arguments else "norm"
                self._meetings.clipping(kind, float(limit), [(each, each.grad) for each in parameters])
            self._is_clipping = True
            try:
                return original(*bound.args, **bound.kwargs)
            finally:
                self._is_clipping = False

        return clip

    def _before(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if not self._is_on:
            return None
        self._stepping.append(optimizer)
        if len(self._stepping) > 1:
            return None
        self._steps_begun += 1
        if (closure := kwargs.get("closure", args[1] if len(args) > 1 else None)) is None:
            self._begin(optimizer)
            return None
        evaluations: list[bool] = []

        def evaluate() -> Any:
            """The step begins once its gradients are there."""
            self._calls.is_stepping, loss = False, None
            try:
                loss = closure()
            finally:
                self._calls.is_stepping = True
            if not evaluations:
                evaluations.append(self._begin(optimizer))
            return loss

        return (
            (args, kwargs | {"closure": evaluate}) if "closure" in kwargs else ((args[0], evaluate, *args[2:]), kwargs)
        )

    def _begin(self, optimizer: Any) -> bool:
        with self._calls.aside():
            held = optimized(optimizer)
            # A fused optimizer is handed the loss scale, and skips a step by itself.
            found, scale = getattr(optimizer, "found_inf", None), getattr(optimizer, "grad_scale", None)
            if self._meetings.must_skip or (found is not None and bool(found)):
                self._withheld = [(each.parameter, each.parameter.grad) for each in held if self._meetings.must_skip]
                for parameter, _ in self._withheld:
                    parameter.grad = None
                return False
            self._meetings.step_begins(optimizer, held)
            for each in held:
                gradient = each.parameter.grad
                gradient = gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient
                self._meetings.gradient_taken(each.parameter, gradient, 1 if scale is None else 1 / float(scale))
        return True

    def _after(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or optimizer not in self._stepping:
            return
        del self._stepping[self._stepping.index(optimizer) :]
        if self._stepping or not self._is_on:
            return
        with self._calls.aside():
            if self._withheld is None:
                self._meetings.step_ends(optimizer, optimized(optimizer))
                return
            for parameter, gradient in self._withheld:
                parameter.grad = gradient
            self._withheld = None
            self._meetings.step_skipped()
