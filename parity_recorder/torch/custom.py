"""Holds the backward of a custom `autograd.Function` against the derivative of the ops that its forward ran.

The user's code is not run again: the first call of each function is taped, and the tape is replayed in float64.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..events import Site
from .calls import Calls
from .doubles import call_in_float64, results_of
from .schemas import schema_of
from .tensors import mapped, tensors_in, unreadable

_ROUNDINGS = {2: 16, 4: 1024, 8: 1 << 24}
"""By the bytes of a dtype: a gradient that is off by more roundings than this, in the norm, is another gradient."""


class Tape:
    """Each op of one forward call, with a copy of every tensor as it was when first read."""

    def __init__(self) -> None:
        self.ops: list[tuple[Any, dict[str, Any], list[Any]]] = []
        self.twins = WeakIdKeyDictionary()
        self.made = WeakIdKeyDictionary()
        """The storages that a taped op has written."""
        self.is_replayable = True

    def before(self, func: Any, arguments: dict[str, Any]) -> None:
        for tensor in tensors_in(arguments.values()):
            self.is_replayable &= not unreadable(tensor)
            if tensor not in self.twins and self.is_replayable:
                self.twins[tensor] = _twin(tensor)

    def after(self, func: Any, arguments: dict[str, Any], result: Any) -> None:
        schema, results = schema_of(func), results_of(result)
        self.is_replayable &= schema.kind_for(arguments) in ("computes", "aside", "allocates")
        self.ops.append((func, arguments, results))
        for tensor in tensors_in(results):
            self.twins.setdefault(tensor, None)
            if (
                schema.kind not in ("aside", "allocates")
                and schema.name != "aten.lift_fresh"
                and not unreadable(tensor)
            ):
                self.made[tensor.untyped_storage()] = None

    def replay(self, inputs: list[Any]) -> list[Any]:
        """Gives the leaf that stands for each input."""
        leaves = [self.twins.get(each, _twin(each)).requires_grad_(each.is_floating_point()) for each in inputs]
        for tensor, leaf in zip(inputs, leaves, strict=True):
            self.twins[tensor] = leaf.clone()
        for func, arguments, results in self.ops:
            # Inside a forward, `detach` only prepares a tensor for other code.
            func = torch.ops.aten.alias.default if func is torch.ops.aten.detach.default else func
            wide = results_of(call_in_float64(func, arguments, self.twins.__getitem__))
            for tensor, twin in zip(tensors_in(results), tensors_in(wide), strict=True):
                self.twins[tensor] = twin
        return leaves


def _twin(tensor: Any) -> Any:
    return tensor.detach().to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


class CustomFunctions:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._is_outside: dict[type, bool] = {}
        """For each function that has been taped, whether its results come from code that is not seen."""

    def attach(self) -> None:
        self._calls.session.patch(torch.autograd.Function, "apply", self._taping)

    def _taping(self, original: Any) -> Any:
        @functools.wraps(original.__func__)
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            calls = self._calls
            if torch.compiler.is_compiling() or not calls.is_watching or function.__module__.startswith("torch."):
                return original.__func__(function, *args, **kwargs)
            inputs = [each for each in args if isinstance(each, torch.Tensor)]
            tape = None
            if function not in self._is_outside and calls.tape is None:
                tape = calls.tape = Tape()
            try:
                result = original.__func__(function, *args, **kwargs)
            finally:
                calls.tape = None if tape else calls.tape
            if tape:
                self._examine(function, tape, inputs, tensors_in(results_of(result)))
            if self._is_outside.get(function):
                calls.unseen(function.__qualname__, "its forward is an outside kernel")
            return result

        return classmethod(apply)

    def _examine(self, function: type, tape: Tape, inputs: list[Any], outputs: list[Any]) -> None:
        with self._calls.aside():
            given = [each.untyped_storage() for each in inputs if not unreadable(each)]
            storages = [each.untyped_storage() for each in outputs if each.is_floating_point() and not unreadable(each)]
            is_outside = any(each not in tape.made and not any(each is other for other in given) for each in storages)
            self._is_outside[function] = is_outside and bool(given)
            node = next((each.grad_fn for each in outputs if each.grad_fn), None)
            if node is None and not is_outside:
                # It ran without gradients, so a later call is taped.
                del self._is_outside[function]
            if node is None or is_outside or not tape.is_replayable:
                return
            try:
                # A forward may overwrite what autograd needs, and a checkpoint's own hooks must not see this graph.
                with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_twin, lambda copy: copy):
                    leaves = tape.replay(inputs)
                twins = {each.output_nr: tape.twins[each] for each in outputs if each.grad_fn}
            except (RuntimeError, TypeError, ValueError, KeyError, AttributeError):
                return
        wanted = [each.requires_grad for each in inputs]
        held = [(leaves, twins)]
        node.register_hook(functools.partial(self._compare, function.__qualname__, self._calls.site(), wanted, held))

    def _compare(self, name: str, site: Site, wanted: list[bool], held: list[Any], given: Any, upstream: Any) -> None:
        """`held` is emptied, so that the float64 graph is freed and used once."""
        if not held or not self._calls.is_watching:
            return
        (leaves, twins), sizes = held.pop(), [0.0]
        with self._calls.aside():
            pairs = [
                (twin, upstream[at]) for at, twin in twins.items() if twin.requires_grad and upstream[at] is not None
            ]
            asked = [at for at, is_wanted in enumerate(wanted) if is_wanted]
            ends, grads = [twin for twin, _ in pairs], mapped([grad for _, grad in pairs], _twin)
            try:
                due = torch.autograd.grad(ends, [leaves[at] for at in asked], grads, allow_unused=True)
            except RuntimeError:
                return
            for at, right in zip(asked, due, strict=True):
                right = torch.zeros_like(leaves[at]) if right is None else right
                got = torch.zeros_like(right) if given[at] is None else given[at]
                size = float((got - right).norm() / torch.fmax(right.norm(), got.double().norm()))
                narrowest = min((got, *(grad for _, grad in pairs)), key=lambda each: each.element_size())
                sizes += [size] * (size > _ROUNDINGS[narrowest.element_size()] * torch.finfo(narrowest.dtype).eps / 2)
        if size := max(sizes):
            self._calls.session.wrong_custom_backward(name, size, site)
