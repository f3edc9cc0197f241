"""The optimizers' kernels. Their arguments hold what a group, a schedule and `apply_decay_param_fun` have made of
the settings. Clipping and most weight decay come before them, as calls of their own."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from harness.adapter.calls import Claim, Kernel, KernelCall, UpdateClaim, apply, binary, rule
from harness.adapter.ops import Rule

from ..optimizers import STATE_NAMES
from .given import Given

_LONG_AGO = 10**6
"""A count of steps at which every bias correction is 1."""
_ADAM = "param grad lr moment1 moment2 moment2_max beta1_pow beta2_pow master"


def _count(given: Given, beta: str) -> int:
    """Paddle keeps a power of each beta, and no count."""
    power, base = float(given.arguments[f"{beta}_pow"].flat[0]), given[beta]
    return round(math.log(power) / math.log(base)) if power > 0 and 0 < base < 1 else _LONG_AGO


def _betas(given: Given) -> dict[str, Any]:
    return {"lr": given["lr"], "betas": (given["beta1"], given["beta2"]), "eps": given["epsilon"]}


def _sgd(given: Given) -> tuple[Rule, int]:
    return rule("sgd", lr=given["lr"]), 1


def _momentum(given: Given) -> tuple[Rule, int]:
    """Its velocity starts at zero, so the first step is like any other."""
    given.require(rescale_grad=1.0)
    decay = given["decay"] if given["regularization"] == "l2_decay" else 0.0
    nesterov = bool(given["nesterov"] and given["mu"])
    return rule("sgd", lr=given["lr"], momentum=given["mu"], nesterov=nesterov, weight_decay=decay), 2


def _adam(given: Given) -> tuple[Rule, int]:
    given.require(skip=False)
    settings = _betas(given) | {"amsgrad": given.get("amsgrad", False)}
    count = _count(given, "beta2" if given["beta2"] else "beta1")
    if given.name != "adamw":
        return rule("adam", **settings), count
    settings["lr"] *= given["lr_ratio"]
    return rule("adamw", weight_decay=given["decay"] * given["with_decay"], **settings), count


def _adamax(given: Given) -> tuple[Rule, int]:
    return rule("adamax", **_betas(given)), _count(given, "beta1")


def _nadam(given: Given) -> tuple[Rule, int]:
    return rule("nadam", momentum_decay=given["momentum_decay"], **_betas(given)), _count(given, "beta2") + 1


def _radam(given: Given) -> tuple[Rule, int]:
    return rule("radam", **_betas(given)), _count(given, "beta2") + 1


def _adagrad(given: Given) -> tuple[Rule, int]:
    return rule("adagrad", lr=given["lr"], eps=given["epsilon"]), 1


def _adadelta(given: Given) -> tuple[Rule, int]:
    return rule("adadelta", lr=given["lr"], rho=given["rho"], eps=given["epsilon"]), 1


def _rmsprop(given: Given) -> tuple[Rule, int]:
    settings = {"alpha": given["rho"], "momentum": given["mu"], "centered": given["centered"]}
    return rule("rmsprop", lr=given["lr"], eps=given["epsilon"], **settings), 2


def _claims(read: Callable[[Given], tuple[Rule, int]], names: str, call: KernelCall) -> Iterator[Claim | UpdateClaim]:
    given = Given(call, names.split())
    (defined, count), weight = read(given), "param" if given.arguments["master"] is None else "master"
    kept = {ours: name for ours, name in STATE_NAMES[defined.name].items() if given.arguments.get(name) is not None}
    before = {ours: given.arguments[name] for ours, name in kept.items()} | {"parameter": given.arguments[weight]}
    after = {ours: given.after(name) for ours, name in kept.items()}
    after["parameter"] = call.result if weight == "param" else given.after(weight)
    for state in (before, after):
        if "rated_momentum" in state and defined.lr:
            state["momentum_buffer"] = state["rated_momentum"] / defined.lr
    yield UpdateClaim(defined, count, given.arguments["grad"].astype(before["parameter"].dtype), before, after)
    if weight == "master":
        yield Claim(apply("cast", after["parameter"], dtype=call.result.dtype.name), call.result, "the weight")
    for beta in ("beta1", "beta2") if "beta2_pow" in given.arguments else ():
        if (power := given.arguments.get(f"{beta}_pow")) is not None:
            yield Claim(binary("mul", power, given[beta]), given.after(f"{beta}_pow"), f"its power of {beta}")


def _merged(read: Callable[[Given], tuple[Rule, int]], names: str, call: KernelCall) -> Iterator[Claim | UpdateClaim]:
    """`use_multi_tensor` gives one kernel a list for each tensor. A list of one rate serves all."""

    def member(value: Any, at: int) -> Any:
        return (value[at % len(value)] if value else None) if isinstance(value, list) else value

    for at in range(len(call["0"])):
        arguments, written = (
            {key: member(value, at) for key, value in each.items()} for each in (call.arguments, call.written)
        )
        yield from _claims(read, names, replace(call, arguments=arguments, results=[written["0"]], written=written))


_MOMENTUM = "param grad velocity lr master mu nesterov regularization decay multi_precision rescale_grad"
_ARGUMENTS = {
    "sgd": (_sgd, "param lr grad master"),
    "momentum": (_momentum, _MOMENTUM),
    "adam": (_adam, f"{_ADAM} skip beta1 beta2 epsilon lazy rows multi_precision is_global amsgrad"),
    "adamw": (
        _adam,
        f"{_ADAM} skip beta1 beta2 epsilon lr_ratio decay with_decay lazy rows multi_precision is_global amsgrad",
    ),
    "adamax": (_adamax, "param grad lr moment inf_norm beta1_pow master beta1 beta2 epsilon"),
    "nadam": (_nadam, "param grad lr decay_pow beta2_pow mu moment1 moment2 master beta1 beta2 epsilon momentum_decay"),
    "radam": (_radam, "param grad lr beta1_pow beta2_pow rho moment1 moment2 master beta1 beta2 epsilon"),
    "adagrad": (_adagrad, "param grad moment lr master epsilon"),
    "adadelta": (_adadelta, "param grad _avg_squared_grad _avg_squared_update lr master rho epsilon"),
    "rmsprop": (_rmsprop, "param mean_square grad momentum lr mean_grad master epsilon rho mu centered"),
}
KERNELS = {f"_C_ops.{name}": Kernel(partial(_claims, *given)) for name, given in _ARGUMENTS.items()}
KERNELS["_C_ops.merged_momentum"] = Kernel(partial(_merged, _momentum, _MOMENTUM))
KERNELS["_C_ops.merged_adam"] = Kernel(
    partial(_merged, _adam, f"{_ADAM} beta1 beta2 epsilon multi_precision is_global amsgrad")
)
