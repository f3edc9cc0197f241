"""Matrix products, embeddings and attention."""

from typing import Any

import numpy as np

from harness.adapter import HostArray
from harness.adapter.calls import Expression, apply, binary

from .given import Given, Layout, Output, reads, unchanged


def _swapped(array: HostArray) -> HostArray:
    return array.swapaxes(-1, -2) if array.ndim > 1 else array


def _matmul(given: Given) -> Output:
    x, y = (given.take(name, _swapped if given.get(f"transpose_{name}") else unchanged) for name in "xy")
    if given.name == "__rmatmul__":
        x, y = y, x
    cut = [x] if x.ndim >= y.ndim == 2 else [x, y] if x.ndim == y.ndim > 2 and len(x) == len(y) else []
    return Output(apply("matmul", x, y), cut=cut)


def _linear(given: Given) -> Output:
    x, bias = given.take("x"), given.take("bias")
    if given.arguments["weight"].ndim != 2 or np.ndim(bias) > 1:
        product = apply("matmul", x, given.take("weight"))
        return Output(product if bias is None else apply("add", product, bias))
    weights = {"weight": given.take("weight", np.transpose), "bias": bias}
    expression = apply("linear", x, weights=weights, out_features=len(weights["weight"]), bias=bias is not None)
    return Output(expression, cut=[x] * (x.ndim > 1))


def _added_product(given: Given) -> Expression:
    product = binary("mul", apply("matmul", given.take("x"), given.take("y")), given["alpha"])
    return apply("add", product, given.take("addend"), alpha=given["beta"])


def _embedding(given: Given) -> Expression:
    """Only the rows that were read or that got a gradient go to the referee. The others are rightly zero."""
    given.require(max_norm=None, scale_grad_by_freq=False)
    ids, (height, width) = given.take("x"), given.arguments["weight"].shape
    moved = np.flatnonzero((given.after("weight") != 0).any(axis=1)) if given.upstream else np.zeros(0, int)
    rows, padding = np.union1d(ids, moved), given.get("padding_idx")
    padding = None if padding is None or padding % height not in rows else int(np.searchsorted(rows, padding % height))
    weights = {"weight": given.take("weight", lambda weight: weight[rows])}
    sizes = {"num_embeddings": len(rows), "embedding_dim": width}
    return apply("embedding", np.asarray(np.searchsorted(rows, ids)), weights=weights, padding_idx=padding, **sizes)


def _attention(given: Given) -> Output:
    """Paddle's layout is [batch, length, heads, features], and the batch may be left out."""
    layout: Layout = lambda array: array.swapaxes(-2, -3)  # noqa: E731
    query, key, value = (given.take(name, layout) for name in ("query", "key", "value"))
    masks: list[Any] = [] if given.arguments["attn_mask"] is None else [given.take("attn_mask")]
    settings = {"is_causal": given["is_causal"], "scale": given.get("scale")}
    is_grouped = query.shape[-3] != key.shape[-3]
    return Output(apply(given.name, query, key, value, *masks, enable_gqa=is_grouped, **settings), layout)


KERNELS = {
    **reads("matmul _C_ops.matmul", _matmul, "x y transpose_x transpose_y"),
    **reads("bmm _C_ops.mv Tensor.__matmul__ Tensor.__rmatmul__", _matmul, "x y"),
    **reads("_C_ops.addmm", _added_product, "addend x y beta alpha"),
    **reads("F.linear", _linear),
    **reads("F.embedding", _embedding),
    **reads("F.scaled_dot_product_attention", _attention),
}
