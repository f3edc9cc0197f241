"""Faults planted in PyTorch, by which `parity selftest` scores the referee."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from harness.adapter import Phase
from harness.adapter.faults import Fault, shipped_suite

from . import halves
from . import plants as p
from .bench import Edit, Plant, Planted

FAULTS: list[Fault] = [*halves.FAULTS]


class _In:
    """Adds faults of one kind to one case."""

    def __init__(self, kind: str, case: str, phase: Phase, variant: int = 0) -> None:
        folder = shipped_suite() / "scenarios" if case.endswith("_sharp") else Path(__file__).parent
        self._common: dict[str, Any] = {"kind": kind, "case": folder / f"{case}.yaml", "variant": variant}
        self._phase = phase

    def __call__(
        self,
        name: str,
        node: str,
        causes: str,
        plant: Plant | None = None,
        *,
        edit: Edit | None = None,
        step: int = 0,
        start: int | None = None,
        sized: bool = False,
        phase: Phase | None = None,
    ) -> None:
        adapter = functools.partial(Planted, plant, edit, step if start is None else start)
        where: dict[str, Any] = {"step": step, "node": node, "phase": phase or self._phase}
        FAULTS.append(
            Fault(name=name, causes=tuple(causes.split()), sized=sized, adapter=adapter, **self._common, **where)
        )


def _flipped_kernel(conv: Any, x: Any) -> Any:
    return functional.conv2d(x, conv.weight.flip(2, 3), conv.bias, padding=conv.padding)


def _tf32_product(fc: Any, x: Any) -> Any:
    narrow = p.through(torch.float16)
    exact = functional.linear(x, fc.weight, fc.bias)
    return exact + (functional.linear(narrow(x, 0), narrow(fc.weight, 0), narrow(fc.bias, 0)) - exact).detach()


def _unbiased_norm(norm: Any, x: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + norm.eps).sqrt() * norm.weight + norm.bias


def _statistics_detached(norm: Any, x: Any) -> Any:
    variance, mean = torch.var_mean(x.detach(), dim=-1, correction=0, keepdim=True)
    return (x - mean) / (variance + norm.eps).sqrt() * norm.weight + norm.bias


def _biased_running_variance(bench: Any) -> None:
    def correct(bn: Any, inputs: Any, result: Any) -> None:
        x = inputs[0].detach().transpose(0, 1).flatten(1)
        bn.running_var.data -= bn.momentum * (x.var(1) - x.var(1, correction=0))

    bench.layers["bn"].register_forward_hook(correct)


add = _In("forward", "cnn", "forward")
for layer in ("conv1", "bn", "relu", "gelu", "hidden", "norm", "loss"):
    add(f"{layer} scaled", layer, "factor", p.output(layer, p.scaled), sized=True)
add("conv2 scaled from step 3", "conv2", "factor", p.output("conv2", p.scaled), step=3, sized=True)
add("one element of conv2", "conv2", "", p.output("conv2", p.one_element), sized=True)
add("one element of pool from step 2", "pool", "", p.output("pool", p.one_element), step=2, sized=True)
add("constant added to logits", "logits", "offset", p.output("logits", p.shifted), sized=True)
add(
    "leaky slope",
    "leaky",
    "argument:negative_slope",
    edit=p.node("leaky", negative_slope=lambda size: 0.01 * (1 + size)),
    sized=True,
)
add("batch-norm epsilon", "bn", "argument:eps", edit=p.node("bn", eps=1e-4))
add("layer-norm epsilon", "norm", "argument:eps", edit=p.node("norm", eps=1e-6))
add("tanh GELU", "gelu", "argument:approximate", edit=p.node("gelu", approximate="tanh"))
add("SiLU for GELU", "gelu", "instead:silu", edit=p.node("gelu", op="silu"))
add("padding not counted", "average", "argument:count_include_pad", edit=p.node("average", count_include_pad=False))
add("loss summed", "loss", "argument:reduction", edit=p.node("loss", reduction="sum"))
add("labels smoothed", "loss", "argument:label_smoothing", edit=p.node("loss", label_smoothing=0.05))
add("kernel flipped", "conv1", "kernel_flipped", p.forward("conv1", _flipped_kernel))
add(
    "square weight transposed",
    "square",
    "weight_transposed",
    p.forward("square", lambda fc, x: x @ fc.weight + fc.bias),
)
add("unbiased layer norm", "norm", "unbiased_normalization", p.forward("norm", _unbiased_norm))
add("height and width swapped", "pool", "transposed", p.output("pool", lambda y, _: y.transpose(2, 3).contiguous()))
add("batch reversed", "hidden", "reversed", p.output("hidden", lambda y, _: y.flip(0)))
add("result in bfloat16", "gelu", "lower_precision", p.output("gelu", p.through(torch.bfloat16)))
add("operands in float16", "hidden", "lower_precision", p.forward("hidden", _tf32_product))
add("batch norm in eval mode from step 2", "bn", "inference_mode", p.in_eval_mode("bn"), step=2)
add = _In("forward", "sequence", "forward")
for layer in ("lstm", "attention", "softmax"):
    add(f"{layer} scaled", layer, "factor", p.output(layer, p.scaled), sized=True)
add("one element of tanh", "tanh", "", p.output("tanh", p.one_element), sized=True)
add("softmax over time", "softmax", "argument:dim", edit=p.node("softmax", dim=1))

add = _In("backward", "cnn", "backward")
for layer in ("conv2", "bn", "pool", "norm", "square"):
    add(f"input gradient of {layer} scaled", layer, "factor", p.input_gradient(layer, p.scaled), sized=True)
for path in ("conv1.weight", "bn.bias", "logits.weight"):
    add(f"{path}.grad scaled", path.split(".")[0], "factor", p.weight_gradient(path, p.scaled), sized=True)
add(
    "hidden.bias.grad scaled from step 4",
    "hidden",
    "factor",
    p.weight_gradient("hidden.bias", p.scaled),
    step=4,
    sized=True,
)
add("one element of conv2.weight.grad", "conv2", "", p.weight_gradient("conv2.weight", p.one_element), sized=True)
add("one element of a shared gradient", "square", "", p.input_gradient("square", p.one_element), sized=True)
add("gradient negated", "leaky", "factor", p.input_gradient("leaky", lambda grad, _: -grad))
add("square gradient transposed", "square", "transposed", p.weight_gradient("square.weight", lambda grad, _: grad.T))
add("bias gradient missing", "logits", "missing_gradient", p.lost_gradient("logits.bias"))
add("bias gradient zero", "hidden", "zero", p.weight_gradient("hidden.bias", lambda grad, _: grad * 0))
add("input detached", "conv2", "missing_gradient", p.detached_input("conv2"))
add("output detached", "gelu", "missing_gradient", p.output("gelu", lambda y, _: y.detach()))
add("statistics detached", "norm", "statistics_detached", p.forward("norm", _statistics_detached))
add("gradient in float16", "hidden", "lower_precision", p.weight_gradient("hidden.weight", p.through(torch.float16)))
add("gradient not cleared", "logits", "not_cleared", p.kept_gradient("logits.weight"), step=1)
add = _In("backward", "sequence", "backward")
for layer in ("lstm", "attention"):
    add(f"input gradient of {layer} scaled", layer, "factor", p.input_gradient(layer, p.scaled), sized=True)
add("embed.weight.grad scaled", "embed", "factor", p.weight_gradient("embed.weight", p.scaled), sized=True)

add = _In("buffers", "cnn", "state")
add("running mean scaled", "bn", "factor", p.stored("bn.running_mean", p.scaled), sized=True)
add("running variance scaled from step 3", "bn", "factor", p.stored("bn.running_var", p.scaled), step=3, sized=True)
add("one element of the running variance", "bn", "", p.stored("bn.running_var", p.one_element), sized=True)
add("momentum", "bn", "argument:momentum", edit=p.node("bn", momentum=lambda size: 0.1 * (1 + size)), sized=True)
add("momentum reversed", "bn", "momentum_reversed argument:momentum", edit=p.node("bn", momentum=0.9))
add("statistics not updated", "bn", "running_statistics_frozen", edit=p.node("bn", momentum=0))
add("biased running variance", "bn", "biased_running_variance", _biased_running_variance)

add = _In("updates", "cnn", "update")
add("SGD's rate", "conv1", "argument:lr", edit=p.optimizer(lr=lambda size: 0.05 * (1 + size)), sized=True)
add(
    "SGD's momentum",
    "conv1",
    "argument:momentum",
    edit=p.optimizer(momentum=lambda size: 0.9 * (1 + size)),
    step=1,
    sized=True,
)
add(
    "one update scaled from step 2",
    "logits",
    "argument:lr factor",
    p.change("logits.weight", p.scaled),
    step=2,
    sized=True,
)
add("momentum buffer scaled", "conv1", "factor", p.optimizer_state("momentum_buffer", p.scaled), sized=True)
add("Nesterov momentum", "conv1", "argument:nesterov nesterov_swapped", edit=p.optimizer(nesterov=True))
add("weight decay dropped", "conv1", "decay_dropped", edit=p.optimizer(weight_decay=0))
add("one parameter not updated", "norm", "no_update", p.change("norm.bias", lambda change, _: change * 0))
add = _In("updates", "sequence", "update")
add("Adam's rate", "embed", "argument:lr", edit=p.optimizer(lr=lambda size: 0.01 * (1 + size)), sized=True)
add("one element of Adam's update", "fc", "", p.change("fc.weight", p.one_element), sized=True)
add(
    "clipping limit",
    "embed",
    "argument:max_norm",
    edit=p.optimizer(clip=lambda size: {"type": "norm", "max_norm": 0.01 * (1 + size)}),
    sized=True,
)
add("Adam's epsilon", "embed", "argument:eps", edit=p.optimizer(eps=1e-7))
add("Adam's second beta", "embed", "argument:betas", edit=p.optimizer(betas=[0.9, 0.99]))
add("AdamW for Adam", "embed", "decay_decoupled", edit=p.optimizer(type="adamw"))
add("schedule never advances", "embed", "schedule_at_start", edit=p.optimizer(schedule=None), step=1)

add = _In("data order", "loaded", "forward")
add("inputs scaled", "x", "factor", p.fed("x", p.scaled), sized=True)
add("one element of a batch at step 4", "target", "", p.fed("target", p.one_element), step=4, sized=True)
add("targets reversed", "target", "reversed", p.fed("target", lambda batch, _: batch.flip(0)))
add("stale batch from step 2", "x", "other_batch", p.stale_batch, step=2)
add("two batches swapped", "x", "other_batch", p.reordered(lambda order: order[8:16] + order[:8] + order[16:]))
add("two samples swapped", "x", "permuted", p.reordered(lambda order: [order[1], order[0], *order[2:]]))
add("no new shuffle in the second epoch", "x", "other_batch", p.first_order_again, step=3)
add("last partial batch kept", "loader", "loader_length", edit=p.loader(drop_last=False))

add = _In("control flow", "branching", "forward")
add("condition inverted", "heads", "instead:le instead:lt", edit=p.node("heads", op="le"))
add("the other branch taken", "gate", "other_branch", edit=p.other_branch("gate", "heads"))
add("a branch scaled", "gate.else.squash", "factor", p.output("gate.else.squash", p.scaled), sized=True)
add("gradients not accumulated", "fc", "not_accumulated", p.cleared_every_step, step=1, phase="backward")

add = _In("save and load", "loaded", "state")
add("weight scaled on loading", "fc2", "factor", p.loaded("fc2.weight", p.scaled), step=6, sized=True)
add("one element changed on loading", "fc1", "", p.loaded("fc1.weight", p.one_element), step=6, sized=True)
add("weight saved in float16", "fc1", "lower_precision", p.loaded("fc1.weight", p.through(torch.float16)), step=6)
add("running variance not loaded", "bn", "not_loaded", p.not_loaded("bn.running_var"), step=6)
add("weight loaded transposed", "fc1", "transposed", p.loaded("fc1.weight", lambda w, _: w.T.reshape(w.shape)), step=6)
add(
    "optimizer state lost",
    "fc1",
    "state_reset",
    p.on_load(lambda bench: bench.optimizer().state.clear()),
    step=6,
    phase="update",
)
add("step count lost", "fc1", "step_count_restarted", p.on_load(p.restarted_count), step=6, phase="update")

add = _In("scenario twins", "optimizer_switch_sharp", "update")
add("ReLU dropped", "hidden", "instead:identity", p.forward("hidden", lambda _, x: x.clone()), phase="forward")
add("SGD skipped", "fc1", "no_update", edit=p.optimizer(1, lr=0), step=1)
add("SGD's rate doubled", "fc1", "argument:lr", edit=p.optimizer(1, lr=0.002), step=1)
add = _In("scenario twins", "loader_workers_sharp", "forward")
add("images zeroed", "image", "zero", p.fed("image", lambda batch, _: batch * 0))
add = _In("scenario twins", "ptb_rnn_sharp", "backward", variant=1)
add("repeated ids overwrite each other", "embed", "repeated_ids_overwrite", p.repeats_overwritten("embed"))
add = _In("scenario twins", "sequential_sharp", "forward")
add(
    "one branch frozen in",
    "net.masked",
    "other_branch",
    edit=p.node("masked", then=[{"op": "add", "inputs": ["fc2", "mask"]}]),
    step=1,
)
add("no backward pass through the branch", "net.fc2", "missing_gradient", p.detached_input("net.fc2"), phase="backward")
add = _In("scenario twins", "mnist_finetune_sharp", "state")
add("running statistics not tracked", "bn", "running_statistics_frozen", edit=p.node("bn", momentum=0))
add(
    "last batch padded to full size",
    "image",
    "",
    p.fed("image", lambda batch, _: torch.cat([batch] * 3)[:32]),
    step=3,
    phase="forward",
)
