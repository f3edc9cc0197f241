"""One of a case's optimizers, with its schedule and clipping, as Paddle objects."""

from collections.abc import Callable, Mapping
from typing import Any

import paddle
from paddle.base import unique_name

from harness.adapter import Case, HostArray, Optimizer, Record, Step, UnsupportedError, all_nodes
from harness.adapter.layers import Weights
from harness.adapter.ops import Clip, Rule

from .optimizers import STATE_NAMES, clip_object_source, clip_source, group_options, optimizer_source, schedule_source
from .tensors import PADDLE, to_numpy


def state_names(objective: int) -> Any:
    """Paddle numbers accumulators in the order they are made. Within this, they are the same in every run."""
    return unique_name.UniqueNameGenerator(f"optimizer{objective}_")


def build_schedule(optimizer: Optimizer) -> Any:
    if optimizer.schedule is None:
        return None
    return eval(schedule_source(optimizer.schedule).format(lr=float(optimizer.rule.lr)), {"paddle": paddle})


def build_optimizer(rule: Rule, rate: Any, parameters: Any, grad_clip: Any = None) -> Any:
    source = optimizer_source(rule).format(lr="rate", parameters="parameters, grad_clip=grad_clip")
    return eval(source, {"paddle": paddle, "rate": rate, "parameters": parameters, "grad_clip": grad_clip})


def clip_object(clip: Clip) -> Any:
    return eval(clip_object_source(clip), {"paddle": paddle})


def read_state(
    rule: Rule, built: Any, path: str, weights: Weights, fetch: Callable[[Any], HostArray]
) -> dict[str, HostArray]:
    """What a built optimizer keeps for one parameter, under the rule's names."""

    def read(kept: Mapping[str, Any]) -> Any:
        return weights.read(path, lambda tensor: fetch(kept[tensor.name]) if tensor.name in kept else None)

    names = STATE_NAMES[rule.name]
    found = {name: read(built._accumulators.get(accumulator, {})) for name, accumulator in names.items()}
    return {name: value for name, value in found.items() if value is not None}


class Updater:
    """For dygraph mode."""

    def __init__(self, case: Case, optimizer: Optimizer, objective: int, weights: Weights) -> None:
        self._optimizer, self._weights = optimizer, weights
        self._names = state_names(objective)
        self._tensors = weights.tensors_of(optimizer.parameters)
        self._groups = [
            {"params": weights.tensors_of(group.parameters)}
            | group_options(optimizer.rule, group.rule, optimizer.schedule)
            for group in optimizer.groups
            if weights.present(group.parameters)
        ]
        grouped = any(group.rule != optimizer.rule for group in optimizer.groups)
        tables = {node.weights["weight"] for node in all_nodes(case.model) if node.op.arguments.get("sparse")}
        if not tables.isdisjoint(optimizer.parameters):
            _check_sparse(optimizer, tables)
        if "foreach" in optimizer.rule.arguments and any(each.dtype == paddle.float64 for each in self._tensors):
            raise UnsupportedError("Paddle's multi-tensor optimizers take no float64 parameter")
        self._clip_call = grad_clip = None
        if optimizer.clip and tables.isdisjoint(optimizer.parameters):
            self._clip_call = clip_source(optimizer.clip).format(parameters="tensors")
        elif optimizer.clip:
            if grouped and optimizer.clip.name == "norm":
                raise UnsupportedError("Paddle cannot clip a sparse gradient by the norm over several groups")
            grad_clip = clip_object(optimizer.clip)
        self._schedule = build_schedule(optimizer)
        rate = self._schedule or float(optimizer.rule.lr)
        self.built = build_optimizer(optimizer.rule, rate, self._groups if grouped else self._tensors, grad_clip)
        # Paddle keeps a group's settings on its parameters, where another optimizer would find them.
        self._settings = [(tensor.regularizer, dict(tensor.optimize_attr)) for tensor in self._tensors]
        self._take_settings_off()

    def update(self, step: Step, record: Record) -> None:
        if step.lr is not None:
            self.built.set_lr(step.lr)
        if self._clip_call:
            eval(self._clip_call, {"paddle": paddle, "tensors": self._tensors})
            record.clipped = {
                path: self._weights.read(path, PADDLE.gradient)
                for path in self._weights.present(self._optimizer.parameters)
            }
        for tensor, settings in zip(self._tensors, self._settings, strict=True):
            tensor.regularizer, tensor.optimize_attr = settings
            # One that was frozen while gradients accumulated still has its share to apply.
            tensor.stop_gradient = tensor.grad is None
        with unique_name.guard(self._names):
            self.built.step()
        self._take_settings_off()
        if self._schedule:
            self._schedule.step()

    def state(self) -> dict[str, dict[str, HostArray]]:
        return {
            path: read_state(group.rule, self.built, path, self._weights, to_numpy)
            for group in self._optimizer.groups
            for path in self._weights.present(group.parameters)
        }

    def _take_settings_off(self) -> None:
        for tensor in self._tensors:
            tensor.regularizer, tensor.optimize_attr = None, {"learning_rate": 1.0}


def _check_sparse(optimizer: Optimizer, tables: set[str]) -> None:
    """Paddle hands a sparse gradient to a dense kernel unchecked, which then reads arbitrary memory."""
    rule, groups = optimizer.rule, [group for group in optimizer.groups if not tables.isdisjoint(group.parameters)]
    if rule.name not in ("adagrad", "adam", "rmsprop", "sgd") or rule.arguments.get("decoupled_weight_decay"):
        raise UnsupportedError("Paddle takes a sparse gradient in SGD, Momentum, Adam, Adagrad and RMSProp only")
    if "foreach" in rule.arguments:
        raise UnsupportedError("Paddle's multi-tensor optimizers take no sparse gradient")
    if rule.name == "adam" and any(group.rule.arguments["weight_decay"] for group in groups):
        raise UnsupportedError("Paddle's Adam takes no weight decay on a sparse gradient")
    if optimizer.clip and optimizer.clip.name == "value":
        raise UnsupportedError("Paddle cannot clip a sparse gradient by value")
