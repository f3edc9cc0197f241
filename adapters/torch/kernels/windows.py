"""Convolution, pooling and resizing."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import asked, each_axis, gradient, own_arguments, same, stand_in

_SHORT_BATCH = 32
_MAX_POOLS = "adaptive_max_pool2d adaptive_max_pool3d max_pool2d_with_indices max_pool3d_with_indices"
_AVERAGE_POOLS = "_adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d avg_pool3d"
_RESIZES = """upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
upsample_nearest3d upsample_trilinear3d"""


def _backward_of(names: str) -> str:
    return " ".join(f"{name}_backward" for name in names.split())


def _convolved(call: KernelCall, x: Any, bias: Any) -> Expression:
    weight, groups, is_transposed = call["weight"], call["groups"], call["transposed"]
    names = ["stride", "padding", "dilation", *["output_padding"] * is_transposed]
    return apply(
        f"conv{'_transpose' * is_transposed}{x.ndim - 2}d",
        x,
        weights={"weight": weight, "bias": bias},
        out_channels=weight.shape[1] * groups if is_transposed else len(weight),
        kernel_size=weight.shape[2:],
        groups=groups,
        bias=bias is not None,
        **{name: each_axis(call[name], x.ndim - 2) for name in names},
    )


def _convolution(call: KernelCall) -> Iterator[Claim]:
    x, got = call["input"], call.result
    yield Claim(_convolved(call, x, call["bias"]), got, cut=[(got, 0), (x, 0)])


def _convolution_backward(call: KernelCall) -> Iterator[Claim]:
    x, grad, mask = call["input"], call["grad_output"], call["output_mask"]
    bias = stand_in(grad.shape[1:2], call.results[2]) if mask[2] else None
    gradients = asked((x, call["weight"], bias), call.results, mask)
    # The weight's gradient is added up sample by sample, and a long sum in half precision falls short.
    unbiased = [got for operand, got in gradients if operand is x or len(x) <= _SHORT_BATCH]
    yield Claim(_convolved(call, x, bias), upstream=grad, gradients=gradients, unbiased=unbiased)


def _rank(call: KernelCall) -> int:
    return int(re.findall(r"(\d)d", call.name)[0])


def _batched(call: KernelCall, *arrays: Any) -> list[Any]:
    return [each if each.ndim == _rank(call) + 2 else each[None] for each in arrays]


def _pooled(call: KernelCall, x: Any, output: Any) -> Expression:
    op = call.name.lstrip("_").removesuffix("_backward").removesuffix("_with_indices")
    given = {"output_size": list(output.shape[2:])} if "adaptive" in op else own_arguments(call, op)
    sizes = {name: each_axis(value, _rank(call)) or None for name, value in given.items() if isinstance(value, list)}
    return apply(op, x, **given | sizes)


def _planes(array: Any) -> Any:
    return array.reshape(math.prod(array.shape[:2]), -1)


def _pool(call: KernelCall) -> Iterator[Claim]:
    x, got, *indices = _batched(call, call["self"], *call.results)
    yield Claim(_pooled(call, x, got), got, cut=[(got, 0), (x, 0)])
    if indices:
        inside = np.clip(_planes(indices[0]), 0, _planes(x).shape[1] - 1)
        yield same(inside, _planes(indices[0]), "its indices")
        yield Claim(
            apply("gather", _planes(x), inside, dim=1), _planes(got), "the maximum, beside what its indices name,"
        )


def _average_pool_backward(call: KernelCall) -> Iterator[Claim]:
    x, grad, got = _batched(call, call["self"], call["grad_output"], call.result)
    yield Claim(_pooled(call, x, grad), upstream=grad, gradients=[(x, got)], cut=[(got, 0), (x, 0), (grad, 0)])


def _max_pool_backward(call: KernelCall) -> Iterator[Claim]:
    """It follows the indices that it is given."""
    x, indices, grad, got = map(
        _planes, _batched(call, call["self"], call["indices"], call["grad_output"], call.result)
    )
    cut = [(each, 0) for each in (got, x, indices, grad)]
    yield Claim(apply("gather", x, indices, dim=1), upstream=grad, gradients=[(x, got)], cut=cut)


def _resized(call: KernelCall, x: Any) -> Expression:
    """A factor that the caller gave decides the positions, even where it does not divide the size."""
    sizes, aligns = call["output_size"], call.get("align_corners", False)
    factors = [value for name, value in call.arguments.items() if name.startswith("scales")]
    request: dict[str, Any] = {"size": sizes}
    if any(factors) and not aligns:
        if not all(factors) or [math.floor(a * b) for a, b in zip(x.shape[2:], factors, strict=True)] != sizes:
            raise UnsupportedError("factors that do not give the size")
        request = {"scale_factor": factors}
    return apply("interpolate", x, mode=call.name.split("_")[1][:-2], align_corners=aligns, **request)


def _resize(call: KernelCall) -> Iterator[Claim]:
    x, got = call["self"], call.result
    yield Claim(_resized(call, x), got, cut=[(got, 0), (x, 0)])


def _resize_backward(call: KernelCall) -> Iterator[Claim]:
    x = stand_in(call.result.shape, call.result)
    yield gradient(_resized(call, x), call["grad_output"], x, call.result)


KERNELS = {
    **kernels("_convolution convolution", _convolution),
    **kernels("convolution_backward", _convolution_backward),
    **kernels(f"{_MAX_POOLS} {_AVERAGE_POOLS}", _pool),
    **kernels(_backward_of(_AVERAGE_POOLS), _average_pool_backward),
    **kernels(_backward_of(_MAX_POOLS), _max_pool_backward),
    **kernels(_RESIZES, _resize),
    **kernels(_backward_of(_RESIZES), _resize_backward),
}
