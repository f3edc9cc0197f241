"""Optimizers. In dygraph mode they keep their own state; in static mode a scope does, and is passed in."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops import CLIPS, RULES, SCHEDULES, Clip, Rule, Schedule
from harness.ops.arrays import HostArray, namespace
from harness.ops.scaling import LossScaling

from .checks import define
from .mode import BUILDER
from .operators import named_op
from .place import keep_heap_warm, to_host
from .static.backward import append_backward
from .static.builder import current_builder
from .static.executor import Scope
from .static.program import GradientOf
from .tensor import Parameter, Tensor, apply
from .update import Gradients, Store, StoreKeys, Updater


class Optimizer:
    """Trains parameters by any rule.

    `parameters` are parameters, or groups such as `{"params": [...], "lr": 0.1}` whose other keys replace the
    rule's arguments. With `accumulate=n`, it sums the gradients of n calls and updates at the last.
    With `loss_scale`, the backward pass must start through `backward` or `minimize`.
    """

    def __init__(
        self,
        rule: Rule | str,
        parameters: Iterable[Parameter] | Iterable[Mapping[str, Any]],
        *,
        schedule: Schedule | None = None,
        clip: Clip | None = None,
        accumulate: int = 1,
        loss_scale: LossScaling | None = None,
        **arguments: Any,
    ) -> None:
        self.rule = _with(rule, arguments) if isinstance(rule, Rule) else define("optimizer", RULES, rule, arguments)
        if not isinstance(accumulate, int) or accumulate < 1:
            raise InputError(f"accumulate must be a whole number of at least 1, not {accumulate!r}")
        given: list[Any] = list(parameters)
        groups = given if given and all(isinstance(each, Mapping) for each in given) else [{"params": given}]
        self._rules = [_with(self.rule, {key: group[key] for key in group if key != "params"}) for group in groups]
        self._groups: dict[Parameter, int] = {}
        for position, group in enumerate(groups):
            for parameter in group.get("params", ()):
                if not isinstance(parameter, Parameter):
                    raise InputError(f"an optimizer trains Parameters, but was given {type(parameter).__name__}")
                if self._groups.setdefault(parameter, position) != position:
                    raise InputError("a parameter is in two groups of one optimizer")
        self.parameters = tuple(self._groups)
        dtypes = {parameter.dtype for parameter in self.parameters}
        self._settings = (schedule, clip, accumulate, loss_scale, dtypes in ({"float32"}, {"float64"}))
        self._own = self._updater_named(self.rule.name)
        self._own_store: Store = {}
        self._static: Updater | None = None
        keep_heap_warm()

    def minimize(self, loss: Any, grad: Any = None, *, keep_graph: bool = False) -> GradientOf | None:
        """Differentiate `loss` and step. Static mode appends ops for both, and gives the gradients."""
        if BUILDER.get() is None:
            self.zero_grad()
            self.backward(loss, grad, keep_graph=keep_graph)
            self.step()
            return None
        builder, earlier = current_builder(), self._static.name if self._static else None
        self._static = self._updater_named(builder.name_optimizer(self, self.rule.name, earlier))
        builder.keep(self._starting_values(self._static))
        if self._static.loss_scale:
            grad = _scaled_start(builder.main.variables[self._static.key("scale")], loss, grad)
        gradients = append_backward(loss, grad)
        builder.update(self._static, self.parameters, gradients)
        return gradients

    def backward(self, loss: Tensor, grad: Any = None, *, keep_graph: bool = False) -> None:
        """`loss.backward(grad)` in dygraph mode, times the loss scale if there is one."""
        if self._own.loss_scale:
            updater, store = self.bound(None, steps=True)
            scale = namespace(loss.data).asarray(to_host(store[updater.key("scale")]))
            grad = _scaled_start(Tensor(scale), loss, grad)
        loss.backward(grad, keep_graph=keep_graph)

    def loss_scale(self, scope: Scope | None = None) -> float | None:
        """What the next backward pass is multiplied by. None without loss scaling."""
        if self._own.loss_scale is None:
            return None
        updater, store = self.bound(scope)
        return float(store[updater.key("scale")])

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update from each parameter's `grad`, in dygraph mode."""
        if BUILDER.get():
            raise InputError("step() is for dygraph mode; in a program, use minimize(loss)")
        updater, store = self.bound(None, steps=True)
        values = [parameter.data for parameter in self.parameters]
        updated = updater(store, values, [parameter.grad for parameter in self.parameters])
        for parameter, value in zip(self.parameters, updated, strict=True):
            parameter.data = value

    def lr(self, group: int = 0, scope: Scope | None = None) -> float:
        """The rate of a group's next update, after any schedule."""
        updater, store = self.bound(scope)
        return updater.rate(store, self._rate_key(updater, group))

    def set_lr(self, lr: float, group: int | None = None, scope: Scope | None = None) -> None:
        """Set the rate that any schedule starts from, of one group or of all."""
        updater, store = self.bound(scope)
        for position in range(len(self._rules)) if group is None else [group]:
            store[self._rate_key(updater, position)] = _with(self.rule, {"lr": lr}).lr

    def state(self, scope: Scope | None = None) -> dict[Parameter, dict[str, HostArray]]:
        """For each parameter, host copies of the rule's arrays, and `step`, the number of its updates."""
        updater, store = self.bound(scope)
        return {
            parameter: {name: np.array(to_host(store[key])) for name, key in {**keys.state, "step": keys.step}.items()}
            for parameter, keys in zip(self.parameters, updater.keys, strict=True)
        }

    def last_gradients(self, scope: Scope | None = None) -> Gradients:
        """What the latest step was given, and what clipping made of it, in the order of `parameters`."""
        updater, store = self.bound(scope)
        gradients: Gradients = store.get(updater.key("gradients"), Gradients([None] * len(self.parameters)))
        return gradients

    def bound(self, scope: Scope | None, steps: bool = False) -> tuple[Updater, Store]:
        """For the engine's checkpoints: the step function, and where its state lives."""
        if scope is not None:
            if self._static is None or self._static.key("calls") not in scope:
                raise InputError("the scope does not hold this optimizer; minimize, then run the startup program")
            return self._static, scope.values
        if not self._own_store and self._static and not steps:
            raise InputError("this optimizer's state is in a scope; pass the executor's")
        if not self._own_store:
            xp = namespace(*(parameter.data for parameter in self.parameters))
            for key, value in self._starting_values(self._own).items():
                self._own_store[key] = xp.asarray(value.copy()) if isinstance(value, np.ndarray) else value
        return self._own, self._own_store

    def _rate_key(self, updater: Updater, group: int) -> str:
        if not 0 <= group < len(self._rules):
            raise InputError(f"there is no group {group}; the optimizer has {len(self._rules)}")
        return updater.key(f"lr.{group}")

    def _updater_named(self, name: str) -> Updater:
        rules = tuple(self._rules[group] for group in self._groups.values())
        keys = []
        for position, group in enumerate(self._groups.values()):
            state = {array: f"{name}.{position}.{array}" for array in rules[position].initial_state()}
            keys.append(StoreKeys(f"{name}.lr.{group}", f"{name}.{position}.step", state))
        return Updater(name, rules, tuple(keys), *self._settings)

    def _starting_values(self, updater: Updater) -> Store:
        values: Store = {updater.key("calls"): 0, updater.key("updates"): 0}
        values |= {self._rate_key(updater, group): rule.lr for group, rule in enumerate(self._rules)}
        if updater.loss_scale:
            values |= {updater.key("scale"): np.array(float(updater.loss_scale.init_scale)), updater.key("streak"): 0}
        for parameter, rule, keys in zip(self.parameters, updater.rules, updater.keys, strict=True):
            values[keys.step] = 0
            for name, fill in rule.initial_state().items():
                values[keys.state[name]] = np.broadcast_to(np.array(fill, parameter.dtype), parameter.shape)
        return values


class SGD(Optimizer):
    def __init__(self, parameters: Iterable[Any], lr: float = 1e-3, **arguments: Any) -> None:
        super().__init__("sgd", parameters, lr=lr, **arguments)


class Adam(Optimizer):
    def __init__(self, parameters: Iterable[Any], lr: float = 1e-3, **arguments: Any) -> None:
        super().__init__("adam", parameters, lr=lr, **arguments)


def schedule(name: str, /, **arguments: Any) -> Schedule:
    """A learning-rate schedule by name, such as `schedule("step", step_size=10)`."""
    return define("schedule", SCHEDULES, name, arguments)


def clip(name: str, /, **arguments: Any) -> Clip:
    """Gradient clipping by name: `clip("norm", max_norm=5.0)` or `clip("value", clip_value=0.1)`."""
    return define("clip", CLIPS, name, arguments)


def loss_scaling(**arguments: Any) -> LossScaling:
    """Loss scaling, with the arguments of `torch.amp.GradScaler`, such as `loss_scaling(init_scale=1024.0)`."""
    return define("loss scaling", {LossScaling.name: LossScaling}, LossScaling.name, arguments)


def _scaled_start(scale: Any, loss: Any, grad: Any) -> Any:
    """The gradient that a backward pass starts from under loss scaling."""
    if grad is None:
        grad = np.ones((1,) * len(loss.shape), loss.dtype)
    with np.errstate(over="ignore"):
        return apply(named_op("cast", dtype=loss.dtype), [scale * grad])


def _with(rule: Rule, arguments: Mapping[str, Any]) -> Rule:
    if not arguments:
        return rule
    return define("optimizer", {rule.name: type(rule)}, rule.name, {**dict(rule), **arguments})
