"""What Paddle's optimizers hold, under PyTorch's names."""

from __future__ import annotations

from typing import Any

import paddle

_SETTINGS = {"epsilon": "eps", "use_nesterov": "nesterov"}
_SETTINGS |= {name: name for name in "amsgrad centered initial_accumulator_value momentum momentum_decay rho".split()}
_STATE = {"moment1": "exp_avg", "moment2": "exp_avg_sq", "moment2_max": "max_exp_avg_sq", "velocity": "momentum_buffer"}
"""RMSProp's and the others' are left out, since some of them include the rate or epsilon."""


def held(optimizer: Any) -> list[Any]:
    groups = getattr(optimizer, "_param_groups", None) or []
    return [each for group in groups for each in (group["params"] if isinstance(group, dict) else [group])]


def settings_of(optimizer: Any, parameter: Any) -> dict[str, Any]:
    """How the next step treats one parameter."""
    groups = (each for each in optimizer._param_groups if isinstance(each, dict))
    group = next((each for each in groups if any(parameter is other for other in each["params"])), {})
    given = {name.lstrip("_"): value for name, value in vars(optimizer).items()}
    # A step leaves the last group's values on the optimizer itself.
    given |= (given.get("default_dict") or {}) | group if group else {}
    base = next(
        each for each in type(optimizer).__mro__ if each.__module__.startswith("paddle.") or "step" in vars(each)
    )
    kind = base.__name__.lower()
    settings = {name: _number(given[own]) for own, name in _SETTINGS.items() if given.get(own) is not None}
    if kind in ("sgd", "momentum"):
        kind, settings = "sgd", {"momentum": 0.0, "nesterov": False} | settings
    if kind == "rmsprop":
        settings["alpha"] = settings.pop("rho")
    if "beta1" in given and "beta2" in given:
        settings["betas"] = [_number(given["beta1"]), _number(given["beta2"])]
    rate = float(optimizer.get_lr()) * float((parameter.optimize_attr or {}).get("learning_rate", 1.0))
    if given.get("lr_ratio"):
        rate *= float(given["lr_ratio"](parameter))
    return settings | {"type": kind, "lr": rate, "weight_decay": _decay(kind, given, parameter)}


def state_of(optimizer: Any, parameter: Any) -> dict[str, Any]:
    kept = ((_STATE.get(name), tensors.get(parameter.name)) for name, tensors in optimizer._accumulators.items())
    # What has been loaded waits there for the first step.
    loaded = [(name, optimizer._accumulators_holder.get(f"{parameter.name}_{own}_0")) for own, name in _STATE.items()]
    return {name: tensor for name, tensor in (*loaded, *kept) if name and tensor is not None}


def _number(value: Any) -> Any:
    return value if isinstance(value, bool) else float(value)


def _decay(kind: str, given: dict[str, Any], parameter: Any) -> float:
    if kind == "adamw":
        chooses = given.get("apply_decay_param_fun")
        return float(given["weight_decay"] or 0) if chooses is None or chooses(parameter.name) else 0.0
    regularizer = parameter.regularizer or given.get("regularization")
    return float(getattr(regularizer, "_coeff", given.get("regularization_coeff", 0.0)))


def clip_of(optimizer: Any) -> tuple[str, float] | None:
    clip = optimizer._grad_clip
    if isinstance(clip, paddle.nn.ClipGradByValue):
        return "value", float(clip.max)
    if isinstance(clip, (paddle.nn.ClipGradByGlobalNorm, paddle.nn.ClipGradByNorm)):
        return "norm" if isinstance(clip, paddle.nn.ClipGradByGlobalNorm) else "norm of each weight", float(
            clip.clip_norm
        )
    return None
