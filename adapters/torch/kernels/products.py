"""Matrix products and embeddings."""

from collections.abc import Iterator

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, KernelCall, apply, binary, kernels


def _product(call: KernelCall) -> Iterator[Claim]:
    (left, right, *_), got = call.arguments.values(), call.result
    # The larger operand is cut, so that it is converted once.
    cut = [(got, 0), (left, 0)] if left.size >= right.size else [(got, 1), (right, 1)]
    cut = cut if left.ndim == right.ndim == 2 else [(got, 0), (left, 0), (right, 0)] if got.ndim == 3 else []
    yield Claim(apply("matmul", left, right), got, cut=cut if left is not right else ())


def _added_product(call: KernelCall) -> Iterator[Claim]:
    (addend, left, right, *_), got = call.arguments.values(), call.result
    beta, alpha = call["beta"], call["alpha"]
    if (beta, alpha) == (1, 1) and got.ndim == 2 and addend.shape == got.shape[1:]:
        expression = apply("linear", left, weights={"weight": right.T, "bias": addend}, out_features=len(addend))
        yield Claim(expression, got, cut=[(got, 0), (left, 0)])
        return
    product = binary("mul", apply("matmul", left, right), alpha)
    # With beta = 0 the addend is not read, and may hold anything.
    yield Claim(apply("add", product, addend, alpha=beta) if beta else product, got)


def _embedding(call: KernelCall) -> Iterator[Claim]:
    used, ids = np.unique(call["indices"], return_inverse=True)
    weight = call["weight"][used]
    sizes = {"num_embeddings": len(weight), "embedding_dim": weight.shape[1]}
    yield Claim(
        apply("embedding", ids.reshape(call["indices"].shape), weights={"weight": weight}, **sizes), call.result
    )


def _embedding_backward(call: KernelCall) -> Iterator[Claim]:
    """Only the rows that were read or that got a gradient go to the referee. The others are rightly zero."""
    if call["scale_grad_by_freq"]:
        raise UnsupportedError("scale_grad_by_freq")
    got, padding = call.result, call["padding_idx"]
    rows = np.union1d(call["indices"], np.flatnonzero((got != 0).any(axis=1)))
    weight = np.zeros((len(rows), got.shape[1]), got.dtype)
    expression = apply(
        "embedding",
        np.asarray(np.searchsorted(rows, call["indices"])),
        weights={"weight": weight},
        num_embeddings=len(rows),
        embedding_dim=got.shape[1],
        padding_idx=int(np.searchsorted(rows, padding)) if padding in rows else None,
    )
    yield Claim(expression, upstream=call["grad_output"], gradients=[(weight, got[rows])])


KERNELS = {
    **kernels("bmm dot mm mv", _product),
    **kernels("addmm addmv baddbmm", _added_product),
    **kernels("embedding", _embedding),
    **kernels("embedding_dense_backward", _embedding_backward),
}
