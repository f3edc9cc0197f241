"""Ops that find positions, and those that read or write at them."""

from harness.adapter import UnsupportedError
from harness.adapter.ops import Index, Sorting, Spec, Writing
from harness.adapter.table import Row, Spelling, function, function_row, invocation, literal, placeholders, shared

from ..aten import Use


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
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [indices[axis] for axis in axes]
    if any(use.dtype(index) == "bool" for index in given):
        raise UnsupportedError("a mask, which makes the shape depend on the values")
    if axes == list(range(axes[0], axes[-1] + 1)):
        return use.add("index", x, *given, dim=axes[0])
    # Indices that stand apart put their axes first.
    others = [axis for axis in range(len(use.shape(x))) if axis not in axes]
    return use.add("index", use.add("permute", x, dims=axes + others), *given)


def _written(op: Writing, *inputs: Spec) -> Spelling:
    arguments = {name: value for name, value in op.arguments.items() if name != "dim" and value is not None}
    x, *others = placeholders(len(inputs))
    return Spelling(invocation(f"torch.{op.name}", x, literal(op.dim), *others, **arguments))


ROWS = {
    **{name: function_row(f"torch.{name}") for name in ("argmax", "argmin", "argsort")},
    **{name: Row(_ranked, calls={name: _read_ranked}) for name in ("sort", "topk")},
    "index": Row(_index, calls={"index": _read_index}),
    **shared(Row(_written), "index_add scatter scatter_add"),
    "one_hot": function_row("torch.nn.functional.one_hot"),
}
