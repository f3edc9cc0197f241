"""One of a case's optimizers as ops of a static program."""

from collections.abc import Mapping
from typing import Any

import paddle
from paddle.base import unique_name

from harness.adapter import HostArray, Optimizer, UnsupportedError
from harness.adapter.layers import Weights

from .optimizers import group_options
from .scope import Scope
from .updates import build_optimizer, clip_object, read_state, state_names


class ProgramUpdater:
    """A program takes no parameter groups, so each group has an optimizer of its own."""

    def __init__(self, optimizer: Optimizer, objective: int, schedule: Any, weights: Weights) -> None:
        self._optimizer, self._schedule, self._weights = optimizer, schedule, weights
        self._names = state_names(objective)
        if optimizer.clip and optimizer.clip.name == "value":
            raise UnsupportedError("Paddle's ClipGradByValue is not implemented for programs")
        self._clip = optimizer.clip and clip_object(optimizer.clip)
        self._alone = [group.rule for group in optimizer.groups] == [optimizer.rule]
        for group in optimizer.groups if schedule else ():
            # One schedule serves every group, as in dygraph mode, so the same rates cannot be expressed.
            group_options(optimizer.rule, optimizer.rule.model_copy(update={"lr": group.rule.lr}), optimizer.schedule)
        self._built = [
            build_optimizer(
                group.rule,
                schedule if schedule and self._alone else float(group.rule.lr),
                weights.tensors_of(group.parameters),
            )
            for group in optimizer.groups
        ]
        self._rates: list[Any] = []

    @property
    def can_minimize(self) -> bool:
        """Whether one call to `minimize` does all that this optimizer has to."""
        return self._alone and not self._clip

    def minimize(self, loss: Any, parameters: list[Any]) -> dict[str, Any]:
        """Gives the gradients, by the parameter's name."""
        with unique_name.guard(self._names):
            _, pairs = self._built[0].minimize(loss, parameters=parameters)
        self._note_rates()
        return {parameter.name: gradient for parameter, gradient in pairs}

    def apply(self, gradients: Mapping[str, Any]) -> dict[str, Any]:
        """The second half of `minimize`. Gives the clipped gradients, if it clips."""
        pairs = self._pairs(self._optimizer.parameters, gradients)
        clipped = {parameter.name: gradient for parameter, gradient in self._clip(pairs)} if self._clip else {}
        with unique_name.guard(self._names):
            for group, built in zip(self._optimizer.groups, self._built, strict=True):
                built.apply_gradients(self._pairs(group.parameters, clipped or gradients))
        self._note_rates()
        return clipped

    def set_rates(self, scope: Scope, lr: float | None) -> None:
        """The executor feeds a lone optimizer's schedule. Any other change is written to the scope."""
        if self._schedule and not self._alone:
            lr = self._schedule()
        if lr is not None:
            for group, rate in zip(self._optimizer.groups, self._rates, strict=True):
                scope.fill(rate.name, self._optimizer.base_rate(group, lr))

    def state(self, scope: Scope) -> dict[str, dict[str, HostArray]]:
        return {
            path: read_state(group.rule, built, path, self._weights, scope.read)
            for group, built in zip(self._optimizer.groups, self._built, strict=True)
            for path in self._weights.present(group.parameters)
        }

    def accumulators(self) -> list[str]:
        kept = [by_parameter for built in self._built for by_parameter in built._accumulators.values()]
        return [variable.name for by_parameter in kept for variable in by_parameter.values()]

    def _pairs(self, paths: tuple[str, ...], gradients: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        tensors = self._weights.tensors_of(paths)
        return [(tensor, gradients[tensor.name]) for tensor in tensors if tensor.name in gradients]

    def _note_rates(self) -> None:
        self._rates = [built._global_learning_rate(paddle.static.default_main_program()) for built in self._built]
