"""Linear layers, embeddings and matrix products."""

import math
import re
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.ops import Linear, Spec
from harness.adapter.table import Arguments, function_row, layer_row

from ..aten import Use


def _linear(op: Linear, x: Spec) -> Arguments:
    return {"in_features": x.shape[-1]} | op.arguments


def _read_linear(use: Use) -> str:
    x, weight, bias = use.arguments.values()
    is_stored = all(node is None or use.context.stored(node) for node in (weight, bias))
    # Paddle keeps a linear layer's weight transposed, so it could not share it with an embedding.
    if is_stored and not use.context.is_shared_with_a_table(weight):
        return use.add(
            "linear", x, weights=use.take_weights(), out_features=use.output.shape[-1], bias=bias is not None
        )
    product = use.add("matmul", x, use.add("transpose", weight, dim0=0, dim1=1))
    return product if bias is None else use.add("add", product, bias)


def _read_added(use: Use) -> str:
    addend, left, right, beta, alpha = use.arguments.values()
    product = use.add("matmul", left, right)
    product = product if alpha == 1 else use.add("mul", product, other=alpha)
    return use.add("add", product, addend, alpha=beta) if beta else product


def _read_outer(use: Use) -> str:
    left, right = (use.cast(node, use.output_dtype) for node in use.tensors())
    return use.add("mul", use.add("unsqueeze", left, dim=1), right)


def _read_grouped(use: Use) -> str:
    """Every group's product of every row, of which each row keeps its own. `offs` says where the groups end."""
    x, weight, ends, *others = use.arguments.values()
    if (len(use.shape(x)), len(use.shape(weight))) != (2, 3) or any(each is not None for each in others):
        raise UnsupportedError("other operands than rows and a stack of matrices")
    rows, groups = use.constant("rows", np.arange(use.shape(x)[0])), use.shape(weight)[0]
    passed = use.add("ge", use.add("unsqueeze", rows, dim=1), ends)
    group = use.add("minimum", use.add("sum", use.cast(passed, "int64"), dim=1), other=groups - 1)
    return use.add("index", use.add("matmul", x, weight), group, rows)


def _read_einsum(use: Use) -> str:
    """One batched matrix product, between the sums and rearrangements that the equation asks for."""
    equation, operands = use.arguments["equation"].replace(" ", ""), use.arguments["tensors"]
    match = re.fullmatch(r"(\w+),(\w+)->(\w*)", equation)
    if not match or any(len(set(word)) < len(word) for word in match.groups()):
        raise UnsupportedError(f"the equation {equation}")
    left, right, result = match.groups()
    sizes = dict(zip(left + right, use.shape(operands[0]) + use.shape(operands[1]), strict=True))
    is_broadcast = [sizes[axis] for axis in left] != use.shape(operands[0])
    if is_broadcast or not set(left) ^ set(right) <= set(result):
        raise UnsupportedError(f"the equation {equation}")
    batch, inner = ([axis for axis in left if axis in right and (axis in result) == kept] for kept in (True, False))
    rows, columns = [axis for axis in left if axis not in right], [axis for axis in right if axis not in left]

    def arranged(node: Any, axes: str, *groups: list[str]) -> str:
        permuted = use.add("permute", node, dims=[axes.index(axis) for group in groups for axis in group])
        return use.add("reshape", permuted, shape=[math.prod(sizes[axis] for axis in group) for group in groups])

    factors = arranged(operands[0], left, batch, rows, inner), arranged(operands[1], right, batch, inner, columns)
    order = batch + rows + columns
    product = use.add("reshape", use.add("matmul", *factors), shape=[sizes[axis] for axis in order])
    return product if order == list(result) else use.add("permute", product, dims=list(map(order.index, result)))


def _read_embedding(use: Use) -> str:
    weights = use.take_weights()
    rows, width = weights["weight"].value.shape
    if use.arguments["padding_idx"] == -1:
        del use.arguments["padding_idx"]
    return use.as_op(weights, num_embeddings=rows, embedding_dim=width)


ROWS = {
    "linear": layer_row("torch.nn.Linear", _linear, calls={"linear": _read_linear}),
    "matmul": function_row("torch.matmul", calls={"mm": None, "addmm baddbmm": _read_added, "einsum": _read_einsum}),
    "bmm": function_row("torch.bmm", calls={"outer": _read_outer, "_grouped_mm": _read_grouped}),
    "embedding": layer_row("torch.nn.Embedding", calls={"embedding": _read_embedding}),
}
