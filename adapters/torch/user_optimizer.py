"""Steps a copy of a user's PyTorch optimizer, with a shadow."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from harness.adapter import HostArray
from harness.adapter.models import Observed, Optimizer, Settings, Stepped, Tensor, Watch, plain_settings
from harness.errors import InputError
from parity_recorder.torch.compared import ComparedSession
from parity_recorder.torch.tensors import to_array

from .user_run import array_of, filled_like, session_for

_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


class TorchOptimizer(Optimizer):
    def __init__(
        self,
        given: Any,
        root: Any,
        tensors: Mapping[str, Tensor],
        data: dict[str, Tensor],
        holding: Callable[[Mapping[str, Tensor]], AbstractContextManager[None]],
    ) -> None:
        self._tensors, self._data, self._holding = tensors, data, holding
        with holding(data):
            made = given(root) if callable(given) else _copied(given, tensors)
        optimizer, *self._schedulers = made if isinstance(made, tuple | list) else (made,)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"expected a PyTorch optimizer, but got {type(optimizer).__name__}")
        self.title, self._optimizer = type(optimizer).__name__, optimizer
        groups = {id(tensor): group for group in optimizer.param_groups for tensor in group["params"]}
        self._groups = {name: groups[id(tensor)] for name, tensor in tensors.items() if id(tensor) in groups}
        self._sparse = {id(each.weight) for each in root.modules() if getattr(each, "sparse", False) is True}
        self._session: ComparedSession | None = None

    def settings(self, name: str) -> Settings | None:
        if name not in self._groups:
            return None
        settings = plain_settings(self._groups[name], ("foreach", "fused", "capturable", "initial_lr"))
        is_adamw = self.title == "Adam" and settings.get("decoupled_weight_decay")
        return settings | {"type": "adamw" if is_adamw else self.title.lower()}

    def read(self, name: str) -> HostArray:
        return array_of(self._data[name]).copy()

    def step(self, gradients: Mapping[str, HostArray], watch: Watch) -> dict[str, Stepped]:
        self._session = session = session_for(watch, self._session)
        shadows = session.calls.shadows
        with self._holding(self._data):
            tensors = {name: self._tensors[name] for name in gradients}
            before = {
                name: (each.detach().clone(), shadows.of(each.detach()).clone()) for name, each in tensors.items()
            }
            for name, tensor in tensors.items():
                gradient = filled_like(tensor, gradients[name])
                tensor.grad = gradient.to_sparse(1) if id(tensor) in self._sparse else gradient
            with session:
                self._optimizer.step()
            for scheduler in self._schedulers:
                scheduler.step()
            # A step may give a weight new memory.
            self._data |= {name: tensor.data for name, tensor in tensors.items()}
            return {name: self._stepped(name, *before.pop(name), shadows) for name in tensors}

    def _stepped(self, name: str, real: Tensor, shadow: Tensor, shadows: Any) -> Stepped:
        tensor, gradient = self._data[name], self._tensors[name].grad
        change = Observed(array_of(tensor) - array_of(real), to_array(shadows.of(tensor) - shadow))
        is_changed = gradient is not None and not gradient.is_sparse and shadows.has(gradient)
        return Stepped(change, to_array(shadows.of(gradient)) if is_changed else None, self._has_master(name))

    def _has_master(self, name: str) -> bool:
        """An optimizer that moves a weight without holding it, or that keeps a wider tensor of its values."""
        tensor = self._data[name]
        if tensor.element_size() >= 4 or name not in self._groups:
            return bool(tensor.element_size() < 4)
        state = self._optimizer.state.get(self._tensors[name], {})
        wider = (each for each in state.values() if torch.is_tensor(each) and each.element_size() > 2)
        is_compensated = any("kahan" in str(key) or "compensat" in str(key) for key in state)
        return is_compensated or any(torch.equal(each.to(tensor.dtype), tensor) for each in wider)


def _copied(optimizer: Any, tensors: Mapping[str, Tensor]) -> Any:
    """It holds the same weights. A scheduler's wrapper of `step` is not copied."""
    duplicate = copy.deepcopy(optimizer, {id(tensor): tensor for tensor in tensors.values()})
    for name in _HOOKS:
        if hasattr(optimizer, name):
            setattr(duplicate, name, getattr(optimizer, name).copy())
    return duplicate
