"""How Paddle spells each optimizer, schedule and clip."""

import math
from collections.abc import Mapping
from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.ops import Clip, OneCycle, Rule, Schedule
from harness.adapter.table import invocation

_MOMENTS = {"exp_avg": "moment1", "exp_avg_sq": "moment2"}
STATE_NAMES: dict[str, dict[str, str]] = {
    "adadelta": {"square_avg": "_avg_squared_grad", "acc_delta": "_avg_squared_update"},
    "adagrad": {"sum": "moment"},
    "adam": _MOMENTS | {"max_exp_avg_sq": "moment2_max"},
    "adamax": {"exp_avg": "moment", "exp_inf": "inf_norm"},
    "adamw": _MOMENTS | {"max_exp_avg_sq": "moment2_max"},
    "nadam": _MOMENTS,
    "radam": _MOMENTS,
    # Its `momentum` is multiplied by the learning rate, so it is the state of a variant only.
    "rmsprop": {"square_avg": "mean_square", "grad_avg": "mean_grad", "rated_momentum": "momentum"},
    "sgd": {"momentum_buffer": "velocity"},
}
"""By rule: our name for a state, and the accumulator that holds the same quantity."""

_OPTIMIZERS = {
    "adadelta": "Adadelta",
    "adagrad": "Adagrad",
    "adam": "Adam",
    "adamax": "Adamax",
    "adamw": "AdamW",
    "nadam": "NAdam",
    "radam": "RAdam",
    "rmsprop": "RMSProp",
    "sgd": "Momentum",
}
_OPTIMIZER_ARGUMENTS = {"alpha": "rho", "eps": "epsilon", "foreach": "use_multi_tensor", "nesterov": "use_nesterov"}
_NO_COUNTERPART = ("dampening", "decoupled_weight_decay", "fused", "lr_decay", "maximize")
_OF_PLAIN_SGD = ("fused", "maximize", "use_multi_tensor", "weight_decay")
_WITH_MULTI_TENSOR = ("Adam", "Momentum")
_SAME_IN_EVERY_GROUP = ("amsgrad",)
_FIXED_RATES = ("eta_min", "max_lr")

_SCHEDULES: dict[str, tuple[str, dict[str, str]]] = {
    "cosine_annealing": ("CosineAnnealingDecay", {}),
    "cosine_annealing_warm_restarts": ("CosineAnnealingWarmRestarts", {}),
    "exponential": ("ExponentialDecay", {}),
    "linear": ("LinearLR", {"total_iters": "total_steps"}),
    "multi_step": ("MultiStepDecay", {}),
    "polynomial": ("PolynomialDecay", {"total_iters": "decay_steps"}),
    "step": ("StepDecay", {}),
}


def _renamed(arguments: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in arguments.items()}


def _optimizer(rule: Rule) -> tuple[str, dict[str, Any]]:
    """Paddle's class, and its arguments apart from the learning rate."""
    target, arguments = _OPTIMIZERS[rule.name], _renamed(rule.arguments, _OPTIMIZER_ARGUMENTS)
    del arguments["lr"]
    if target == "Momentum" and not arguments["momentum"]:
        target, arguments = "SGD", {name: arguments[name] for name in _OF_PLAIN_SGD if name in arguments}
    if target == "Adam" and arguments.pop("decoupled_weight_decay"):
        target = "AdamW"
    if "use_multi_tensor" in arguments and target not in _WITH_MULTI_TENSOR:
        raise UnsupportedError(f"Paddle's {target} has no foreach form")
    for name in _NO_COUNTERPART:
        if arguments.pop(name, None):
            raise UnsupportedError(f"Paddle's {target} has no {name}")
    if "betas" in arguments:
        arguments["beta1"], arguments["beta2"] = arguments.pop("betas")
    return target, arguments


def optimizer_source(rule: Rule) -> str:
    """An expression with the placeholders `{parameters}` and `{lr}`."""
    target, arguments = _optimizer(rule)
    if target != "AdamW" and not arguments["weight_decay"]:
        # A decay of 0.0 would still be applied, which turns a sparse gradient into a dense one.
        del arguments["weight_decay"]
    return invocation(f"paddle.optimizer.{target}", "learning_rate={lr}", "parameters={parameters}", **arguments)


def group_options(rule: Rule, group_rule: Rule, schedule: Schedule | None = None) -> dict[str, Any]:
    """What a parameter group sets besides `params`. Its learning rate multiplies the optimizer's."""
    (target, usual), (group_target, own) = _optimizer(rule), _optimizer(group_rule)
    if group_target != target:
        raise UnsupportedError(f"Paddle's {target} cannot hold a parameter group that needs {group_target}")
    options = {name: value for name, value in own.items() if value != usual[name]}
    for name in _SAME_IN_EVERY_GROUP:
        if name in options:
            raise UnsupportedError(f"Paddle's {target} cannot set {name} for one parameter group")
    if group_rule.lr != rule.lr:
        if not rule.lr:
            raise UnsupportedError("a Paddle parameter group's rate is a multiple of the base rate, here 0")
        for name in _FIXED_RATES:
            if schedule and schedule.arguments.get(name):
                raise UnsupportedError(f"a Paddle parameter group's rate is a multiplier, which would scale {name} too")
        options["learning_rate"] = group_rule.lr / rule.lr
    return options


def _one_cycle(schedule: OneCycle) -> str:
    if schedule.three_phase and schedule.pct_start >= 0.5:
        raise UnsupportedError("Paddle's OneCycleLR needs pct_start below 0.5 for three phases")
    peak = "{lr}" if schedule.max_lr is None else repr(schedule.max_lr)
    return invocation(
        "paddle.optimizer.lr.OneCycleLR",
        f"max_learning_rate={peak}",
        f"end_learning_rate={peak} / {schedule.div_factor!r} / {schedule.final_div_factor!r}",
        total_steps=schedule.total_steps,
        divide_factor=schedule.div_factor,
        phase_pct=schedule.pct_start,
        anneal_strategy=schedule.anneal_strategy,
        three_phase=schedule.three_phase,
    )


def schedule_source(schedule: Schedule) -> str:
    """An expression with the placeholder `{lr}`."""
    if isinstance(schedule, OneCycle):
        return _one_cycle(schedule)
    target, names = _SCHEDULES[schedule.name]
    arguments = _renamed(schedule.arguments, names)
    if arguments.get("gamma", 0) >= 1:
        raise UnsupportedError(f"Paddle's {target} needs a gamma below 1")
    if target == "PolynomialDecay":
        arguments["end_lr"] = 0.0
    if target == "MultiStepDecay":
        arguments["milestones"] = milestones = sorted(arguments["milestones"])
        if len(set(milestones)) < len(milestones):
            raise UnsupportedError("Paddle's MultiStepDecay cannot repeat a milestone")
    return invocation(f"paddle.optimizer.lr.{target}", "learning_rate={lr}", **arguments)


def clip_source(clip: Clip) -> str:
    """A call with the placeholder `{parameters}`, for dygraph mode."""
    if clip.arguments.get("norm_type", 2) not in (1, 2, math.inf):
        raise UnsupportedError("Paddle clips by the 1-norm, the 2-norm or the largest element only")
    return invocation(f"paddle.nn.utils.clip_grad_{clip.name}_", "{parameters}", **clip.arguments)


def clip_object_source(clip: Clip) -> str:
    """The clipping that an optimizer takes. Only this kind works on sparse gradients and in a program."""
    if clip.name == "value":
        return f"paddle.nn.ClipGradByValue({clip.arguments['clip_value']!r})"
    if clip.arguments["norm_type"] != 2:
        raise UnsupportedError("Paddle clips a sparse gradient, or one in a program, by the 2-norm only")
    return f"paddle.nn.ClipGradByGlobalNorm({clip.arguments['max_norm']!r})"
