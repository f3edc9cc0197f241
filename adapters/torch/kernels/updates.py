"""Fused optimizers, and the loss scaler's kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter.calls import Claim, KernelCall, UpdateClaim, apply, kernels, rule

from .operands import filled, same

_STATES = {
    "self": "parameter",
    "exp_avgs": "exp_avg",
    "exp_avg_sqs": "exp_avg_sq",
    "max_exp_avg_sqs": "max_exp_avg_sq",
    "momentum_buffer_list": "momentum_buffer",
    "state_sums": "sum",
}
_NUMBERS = ("lr", "weight_decay", "eps", "momentum", "dampening", "lr_decay")
_CHOICES = ("amsgrad", "maximize", "nesterov")


def _fused(call: KernelCall) -> Iterator[Claim | UpdateClaim]:
    """It is given one parameter's tensors."""
    kept = {given: name for given, name in _STATES.items() if call.get(given) is not None}
    before = {name: call[given] for given, name in kept.items()}
    after = {name: call.written[given] for given, name in kept.items()}
    grad, is_skipped = call.written["grads"], bool(call.get("found_inf", 0) == 1)
    if call.get("grad_scale") is None or is_skipped:
        yield same(call["grads"], grad, "the gradient that it leaves")
    else:
        yield Claim(apply("div", call["grads"], other=call["grad_scale"].item()), grad, "the unscaled gradient")
    if "state_steps" in call.written:
        yield same(call["state_steps"], call.written["state_steps"], "its count of steps")
    if is_skipped:
        yield from (same(before[name], after[name], f"its {name} in a skipped step") for name in before)
        return
    arguments: dict[str, Any] = {name: np.asarray(call[name]).item() for name in _NUMBERS if name in call.arguments}
    arguments |= {name: call[name] for name in _CHOICES if name in call.arguments}
    if "beta1" in call.arguments:
        arguments["betas"] = call["beta1"], call["beta2"]
    count = int(call["state_steps"].item()) if "state_steps" in call.arguments else 2 - call["is_first_step"]
    if call.get("is_first_step"):
        # The buffer has only been allocated.
        before |= {name: np.zeros_like(grad) for name in before if name != "parameter"}
    yield UpdateClaim(rule(call.name.removeprefix("_fused_"), fused=True, **arguments), count, grad, before, after)


def _unscale(call: KernelCall) -> Iterator[Claim]:
    grads, factor = call["self"], call["inv_scale"].item()
    for grad, got in zip(grads, call.written["self"], strict=True):
        if got.size:
            yield Claim(apply("mul", grad, other=factor), got, "the unscaled gradient")
    is_finite = all(np.isfinite(grad).all() for grad in grads)
    yield filled(call["found_inf"] if is_finite else 1, call.written["found_inf"], "its found_inf")


def _update_scale(call: KernelCall) -> Iterator[Claim]:
    scale, streak, factor = call["self"], call["growth_tracker"].item() + 1, 1.0
    if call["found_inf"].item():
        streak, factor = 0, call["scale_backoff_factor"]
    elif streak == call["growth_interval"]:
        streak, growth = 0, call["scale_growth_factor"]
        factor = growth if np.isfinite(scale * growth).all() else 1.0
    yield Claim(apply("mul", scale, other=factor), call.result, "the new scale")
    yield filled(streak, call.written["growth_tracker"], "its count of good steps")


KERNELS = {
    **kernels("_fused_adagrad _fused_adam _fused_adamw _fused_sgd", _fused),
    **kernels("_amp_foreach_non_finite_check_and_unscale", _unscale),
    **kernels("_amp_update_scale", _update_scale),
}
