"""What PyTorch's optimizers hold."""

from typing import Any

from ..meeting.meetings import Optimized

_FORMS = frozenset("capturable differentiable foreach fused initial_lr param_names params".split())
"""Entries of a parameter group that do not change its maths."""


def held(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def optimized(optimizer: Any) -> list[Optimized]:
    kind = type(optimizer)
    # A subclass with a step of its own has a rule of its own.
    kind = next(each for each in kind.__mro__ if "step" in vars(each) or each.__module__.startswith("torch."))
    name = kind.__name__.lower() if kind.__module__.startswith("torch.optim") else kind.__name__
    found = []
    for group in optimizer.param_groups:
        settings = {
            key: plain for key, each in group.items() if key not in _FORMS and (plain := _plain(each)) is not None
        }
        settings["type"] = "adamw" if name == "adam" and settings.get("decoupled_weight_decay") else name
        if name in ("adam", "adamw"):
            settings.pop("decoupled_weight_decay", None)
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            count = _plain(state.get("step")) if state else 0
            found += [Optimized(parameter, settings, state, count and int(count))] * parameter.requires_grad
    return found


def _plain(value: Any) -> Any:
    """A number, or a list of them. None for all else."""
    if isinstance(value, (list, tuple)):
        return None if None in (parts := list(map(_plain, value))) else parts
    if hasattr(value, "item") and getattr(value, "ndim", None) in (0, 1) and len(value.reshape(-1)) == 1:
        return value.item()
    return value if isinstance(value, (bool, int, float)) else None
