"""How PyTorch spells each optimizer, schedule and clip. The case's arguments are already PyTorch's."""

from harness.adapter import Optimizer
from harness.adapter.ops import Clip, Rule, Schedule
from harness.adapter.table import invocation

_OPTIMIZERS = {
    "adadelta": "Adadelta",
    "adagrad": "Adagrad",
    "adam": "Adam",
    "adamax": "Adamax",
    "adamw": "AdamW",
    "nadam": "NAdam",
    "radam": "RAdam",
    "rmsprop": "RMSprop",
    "sgd": "SGD",
}
_SCHEDULES = {
    "cosine_annealing": "CosineAnnealingLR",
    "cosine_annealing_warm_restarts": "CosineAnnealingWarmRestarts",
    "exponential": "ExponentialLR",
    "linear": "LinearLR",
    "multi_step": "MultiStepLR",
    "one_cycle": "OneCycleLR",
    "polynomial": "PolynomialLR",
    "step": "StepLR",
}


def optimizer_source(rule: Rule) -> str:
    """An expression with the placeholders `{parameters}` and `{lr}`."""
    # `foreach: false` is not the default, under which PyTorch chooses by the device.
    arguments = rule.arguments | rule.model_dump(include={"foreach", "fused"}, exclude_none=True)
    del arguments["lr"]
    return invocation(f"torch.optim.{_OPTIMIZERS[rule.name]}", "{parameters}", "lr={lr}", **arguments)


def scaler_source(optimizer: Optimizer, device: str) -> str:
    assert optimizer.loss_scale
    return invocation("torch.amp.GradScaler", repr(device), **optimizer.loss_scale.arguments)


def schedule_source(schedule: Schedule) -> str:
    """An expression with the placeholder `{optimizer}`."""
    sources, arguments = ["{optimizer}"], schedule.arguments
    if schedule.name == "one_cycle" and arguments["max_lr"] is None:
        del arguments["max_lr"]
        sources.append("max_lr=[group['lr'] for group in {optimizer}.param_groups]")
    return invocation(f"torch.optim.lr_scheduler.{_SCHEDULES[schedule.name]}", *sources, **arguments)


def clip_source(clip: Clip) -> str:
    """A call with the placeholder `{parameters}`."""
    return invocation(f"torch.nn.utils.clip_grad_{clip.name}_", "{parameters}", **clip.arguments)
