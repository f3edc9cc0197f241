"""Ops that find positions, and those that read or write at them."""

import math

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.ops import Index, Sorting, Spec, Writing
from harness.adapter.table import Row, Spelling, function, function_row, invocation, literal, placeholders

from ..aten import Use
from ..moving import MOVES, indexed, read_index_copy, read_index_put, read_moves


def _ranked(op: Sorting, x: Spec) -> Spelling:
    arguments = op.arguments
    output = arguments.pop("output")
    return Spelling(f"{function(f'torch.{op.name}', **arguments).call}.{output}")


def _read_ranked(use: Use) -> str:
    # Where the order is left open, the sorted one is as valid as any.
    use.arguments.pop("sorted", None)
    output, use.result = "indices" if use.result else "values", None
    return use.as_op(output=output)


def _index(op: Index, x: Spec, *indices: Spec) -> Spelling:
    return Spelling(f"{{0}}[{':, ' * (op.dim % len(x.shape))}{', '.join(placeholders(1 + len(indices))[1:])}]")


def _read_index(use: Use) -> str:
    x, indices = use.arguments.values()
    return indexed(use, x, len(use.shape(x)), indices)


def _read_scatter(use: Use) -> str:
    x, dim, index, source, *reduction = use.arguments.values()
    if reduction not in ([], ["add"]):
        raise UnsupportedError(f"reduce={reduction[0]!r}")
    op, size = "scatter_add" if reduction else use.op, use.shape(index)
    if not use.context.is_node(source):
        if op == "scatter" and use.dtype(x) != "bool" and math.isfinite(source):
            return use.add(op, x, index, dim=dim, value=int(source) if use.dtype(x) == "int64" else float(source))
        source = use.expanded(use.cast(source, use.output_dtype), size)
    # PyTorch reads only as much of the source as the index covers.
    for axis, length in enumerate(size):
        if use.shape(source)[axis] != length:
            source = use.add("narrow", source, dim=axis, start=0, length=length)
    return use.add(op, x, index, source, dim=dim)


def _read_one_hot(use: Use) -> str:
    return use.add("one_hot", use.first, num_classes=use.output.shape[-1])


def _read_histogram(use: Use) -> str:
    """Each bin counts the elements between its edges."""
    x, bins, low, high = use.arguments.values()
    if low == high:
        raise UnsupportedError("a range that is taken from the values")
    edges = np.linspace(low, high, bins + 1)
    if str(x.target).startswith("aten.to.") and use.dtype(x.args[0]) == "int64":
        # Integers become floats for this call alone. As integers, no rounding can move them past an edge.
        x, edges = x.args[0], np.append(np.ceil(edges[:-1]), np.floor(high))
    column, dtype = use.add("reshape", x, shape=[-1, 1]), use.dtype(x)
    reached = use.add("ge", column, use.constant("edges", edges[:-1], dtype))
    above = use.add("gt", column, use.constant("top", edges[-1:], dtype))
    counts = use.add("sum", use.cast(use.add("cat", reached, above, dim=1), "int64"), dim=0)
    return use.add("sub", *(use.add("narrow", counts, dim=0, start=start, length=bins) for start in (0, 1)))


def _written(op: Writing, *inputs: Spec) -> Spelling:
    arguments = {name: value for name, value in op.arguments.items() if name != "dim" and value is not None}
    x, *others = placeholders(len(inputs))
    return Spelling(invocation(f"torch.{op.name}", x, literal(op.dim), *others, **arguments))


ROWS = {
    **{name: function_row(f"torch.{name}") for name in ("argmax", "argmin", "argsort")},
    **{name: Row(_ranked, calls={name: _read_ranked}) for name in ("sort", "topk")},
    "index": Row(_index, calls={"index": _read_index, MOVES: read_moves}),
    "index_add": Row(_written),
    "scatter": Row(
        _written,
        calls={"scatter": _read_scatter, "index_copy index_fill": read_index_copy, "index_put": read_index_put},
    ),
    "scatter_add": Row(_written, calls={"scatter_add": _read_scatter}),
    "one_hot": function_row("torch.nn.functional.one_hot", calls={"one_hot": _read_one_hot, "histc": _read_histogram}),
}
