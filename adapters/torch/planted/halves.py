"""Faults of a half-precision kernel alone. The rerun in float64 meets the right kernel, and cannot help."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from harness.adapter import HostArray, Phase
from harness.adapter.faults import Fault, InHalf

from ..tensors import to_tensor
from . import plants
from .bench import Bench, Plant, Planted

FAULTS: list[Fault] = []
_BFLOAT16 = {"dtype": "bfloat16"}
_AUTOCAST: dict[str, Any] = {"autocast": "bfloat16"}
_LARGE: dict[str, Any] = {
    "dtype": "float16",
    "inputs": {"x": {"shape": [128, 128], "scale": 400}, "target": {"shape": [128, 128]}},
}


def forward_kernel(layer: str, compute: Callable[[Any, Any], Any]) -> Plant:
    """`compute(module, x)` gets float32, and its result is rounded. The gradient stays the right kernel's."""

    def stand_in(module: Any, x: Any) -> Any:
        right = module.forward(x)
        if x.dtype != torch.float64:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                right.data = compute(module, x.float()).to(right.dtype)
        return right

    return plants.forward(layer, stand_in)


def backward_kernel(layer: str, compute: Callable[[Any, Any, Any], Any]) -> Plant:
    """`compute(module, x, grad)` gets float32, and its result is rounded to be the gradient of `x`."""

    def stand_in(module: Any, x: Any) -> Any:
        own, arrived = x.clone(), list[Any]()
        right = module.forward(own)
        if x.dtype != torch.float64:
            right.register_hook(arrived.append)
            own.register_hook(lambda grad: compute(module, x.detach().float(), arrived[0].float()).to(grad.dtype))
        return right

    return plants.forward(layer, stand_in)


def _in_half_only(plant: Plant) -> Plant:
    return lambda bench: plant(bench) if bench.job.case.half_dtypes else None


def product(fc: Any, x: Any) -> Any:
    return functional.linear(x, fc.weight.float(), fc.bias.float())


def _product_back(fc: Any, x: Any, grad: Any) -> Any:
    return grad @ fc.weight.detach().float()


def _truncated(values: Any) -> Any:
    return (values.view(torch.int32) & -0x10000).view(torch.float32)


def _kept_in_half(a: Any, b: Any, total: Any) -> Any:
    for column, row in zip(a.T, b.detach(), strict=True):
        total = total + (column[:, None] * row.float()).bfloat16()
    return total


def _one_ulp_off(fc: Any, x: Any) -> Any:
    y = product(fc, x).bfloat16()
    y.view(torch.int16)[3, 5] += 1
    return y


def _slope_stored(act: Any, x: Any, grad: Any) -> Any:
    return torch.ops.aten.gelu_backward(torch.ones_like(x), x).bfloat16() * grad


def _tanh_gelu_back(act: Any, x: Any, grad: Any) -> Any:
    return torch.ops.aten.gelu_backward(grad, x, approximate="tanh")


def _tenfold_epsilon(norm: Any, x: Any) -> Any:
    return functional.layer_norm(x, norm.normalized_shape, eps=10 * norm.eps)


def _squares_in_float16(norm: Any, x: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.half().square().mean(-1, keepdim=True) + norm.eps)


def _escaping_autocast(fc: Any, x: Any) -> Any:
    with torch.autocast("cpu", enabled=False):
        return fc.forward(x)


def _without_master_weights(bench: Bench) -> None:
    weight = bench.tensor("fc.weight")
    bench.after_step.append(lambda: weight.data.copy_(weight.data.bfloat16()))


def _doubled_rate(bench: Bench) -> None:
    for group in bench.optimizer().param_groups:
        group["lr"] *= 2


def _assert_close_passes(got: HostArray, right: HostArray) -> bool:
    try:
        torch.testing.assert_close(to_tensor(got, "cpu"), to_tensor(right, "cpu"))
    except AssertionError:
        return False
    return True


def _add(phase: Phase, name: str, node: str, causes: str, plant: Plant, tensor: str = "", **keys: Any) -> None:
    half = InHalf(keys or _BFLOAT16, tensor or node, _assert_close_passes)
    adapter = functools.partial(Planted, _in_half_only(plant), None, 0)
    case = Path(__file__).with_name("half.yaml")
    FAULTS.append(Fault(name, phase, case, 0, 0, node, phase, tuple(causes.split()), False, adapter, half))


def _forward(name: str, layer: str, causes: str, compute: Callable[[Any, Any], Any]) -> None:
    _add("forward", name, layer, causes, forward_kernel(layer, compute))


def _backward(name: str, layer: str, causes: str, compute: Callable[[Any, Any, Any], Any]) -> None:
    before = {"fc": "norm", "act": "fc"}[layer]
    _add("backward", name, layer, causes, backward_kernel(layer, compute), f"{before}.grad")


_forward("matrix product times 1.0001", "fc", "factor", lambda fc, x: product(fc, x) * 1.0001)
_forward("matrix product times 1.01", "fc", "factor", lambda fc, x: product(fc, x) * 1.01)
_forward(
    "tanh GELU for the exact one", "act", "argument:approximate", lambda _, x: functional.gelu(x, approximate="tanh")
)
_forward("tenfold epsilon in layer norm", "norm", "argument:eps", _tenfold_epsilon)
_forward("truncating matrix product", "fc", "truncated", lambda fc, x: _truncated(product(fc, x)))
_forward(
    "bias added after rounding", "fc", "rounded_twice", lambda fc, x: (x @ fc.weight.float().T).bfloat16() + fc.bias
)
_forward("product summed in bfloat16", "fc", "sum_in_half", lambda fc, x: _kept_in_half(x, fc.weight.T, fc.bias))
_forward("one element one ulp off", "fc", "", _one_ulp_off)
_add("forward", "squares overflow", "norm", "overflow", forward_kernel("norm", _squares_in_float16), **_LARGE)
_add("forward", "layer escapes autocast", "fc", "dtype", plants.forward("fc", _escaping_autocast), **_AUTOCAST)

_backward("gradient times 1.0001", "fc", "factor", lambda *given: _product_back(*given) * 1.0001)
_backward("gradient of the tanh GELU", "act", "argument:approximate", _tanh_gelu_back)
_backward("truncated gradient", "fc", "truncated", lambda *given: _truncated(_product_back(*given)))
_backward("slope rounded before it is applied", "act", "rounded_twice", _slope_stored)
_backward("gradient summed in bfloat16", "fc", "sum_in_half", lambda fc, x, grad: _kept_in_half(grad, fc.weight, 0))

_add("update", "master weights in bfloat16", "fc", "update_lost", _without_master_weights, "fc.weight", **_AUTOCAST)
_add("update", "doubled learning rate", "fc", "argument:lr", _doubled_rate, "fc.weight")
