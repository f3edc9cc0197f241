"""Matrix products."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, binary, kernels

from .operands import filled, leading, scaled


def _product_of(left: Any, right: Any, got: Any) -> Claim:
    if not left.size:
        return filled(0, got)
    # Each operand needs an identity of its own, to be cut along its own axis.
    right = right.view()
    if got.ndim == 3:
        cut = [(got, 0), (left, 0), (right, 0)]
    elif left.ndim == right.ndim == 2:
        # The larger operand is cut, so that it is converted once.
        cut = [(got, 0), (left, 0)] if left.size >= right.size else [(got, 1), (right, 1)]
    else:
        cut = []
    return Claim(apply("matmul", left, right), got, cut=cut)


def _product(call: KernelCall) -> Iterator[Claim]:
    left, right = leading(call, 2)
    yield _product_of(left, right, call.result)


def _added_product(call: KernelCall) -> Iterator[Claim]:
    (addend, left, right), got = leading(call, 3), call.result
    beta, alpha = call["beta"], call["alpha"]
    if call.name == "addr":
        left, right = left[:, None], right[None]
    if not left.size:
        yield Claim(binary("mul", np.broadcast_to(addend, got.shape), beta), got) if beta else filled(0, got)
    elif (beta, alpha) == (1, 1) and got.ndim == 2 and addend.shape == got.shape[1:]:
        expression = apply("linear", left, weights={"weight": right.T, "bias": addend}, out_features=len(addend))
        yield Claim(expression, got, cut=[(got, 0), (left, 0)])
    else:
        product: Any = scaled(apply("matmul", left, right), alpha)
        # With beta = 0 the addend is not read, and may hold anything.
        yield Claim(
            apply("add", product, scaled(addend, beta)) if beta else product, got, rounds_inside=call.name == "addr"
        )


def _grouped_product(call: KernelCall) -> Iterator[Claim]:
    """`offs` ends each group along the axis that a matrix has in place of a batch. What lies beyond is undefined."""
    (left, right), got = leading(call, 2), call.result
    if call.get("bias") is not None:
        raise UnsupportedError("a bias")
    if left.ndim == right.ndim == 3:
        yield _product_of(left, right, got)
        return
    for group, (start, end) in enumerate(itertools.pairwise([0, *call["offs"].tolist()])):
        if left.ndim == right.ndim:
            operands = left[:, start:end], right[start:end], got[group]
        elif left.ndim == 2:
            operands = left[start:end], right[group], got[start:end]
        else:
            operands = left[group], right[:, start:end], got[:, start:end]
        if operands[2].size:
            yield _product_of(*operands)


KERNELS = {
    **kernels("bmm dot mm mv", _product),
    **kernels("addmm addmv addr baddbmm", _added_product),
    **kernels("_grouped_mm", _grouped_product),
}
