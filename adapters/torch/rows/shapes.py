"""Shape and index ops."""

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.ops import Lookup, Op, RepeatInterleave, Spec, Splitting
from harness.adapter.table import (
    Row,
    Spelling,
    function,
    function_row,
    invocation,
    layer_row,
    literal,
    placeholders,
    shared,
)

from ..aten import Use


def _method(op: Op, x: Spec) -> Spelling:
    given = [literal(value) for value in op.arguments.values() if value is not None]
    return Spelling(invocation(f"{{0}}.{op.name}", *given))


def _joined(op: Op, *parts: Spec) -> Spelling:
    return Spelling(invocation(f"torch.{op.name}", f"[{', '.join(placeholders(len(parts)))}]", **op.arguments))


def _lookup(op: Lookup, x: Spec, index: Spec) -> Spelling:
    return Spelling(invocation(f"torch.{op.name}", "{0}", literal(op.dim), "{1}"))


def _read_copy(use: Use) -> str:
    return use.cast(use.first, use.output_dtype)


def _read_overwritten(use: Use) -> str:
    """`x.copy_(source)` or `x.fill_(source)`."""
    source = use.cast(list(use.arguments.values())[1], use.output_dtype)
    return use.expanded(source, list(use.output.shape))


def _read_cat(use: Use) -> str:
    parts = [node for node in use.first if 0 not in use.shape(node)]
    use.arguments["tensors"] = parts
    return use.as_op() if len(parts) > 1 else use.named(parts[0])


def _read_moved_axes(use: Use) -> str:
    x, source, destination = use.arguments.values()
    marks = np.moveaxis(np.empty(range(use.output.ndim)), source, destination)
    return use.add("permute", x, dims=list(marks.shape))


def _read_reshape(use: Use) -> str:
    shape, before = list(use.output.shape), use.shape(use.first)
    if shape == before:
        return use.context.name(use.first)
    # Leave the batch size open where it seems to pass through.
    return use.add("reshape", use.first, shape=[-1, *shape[1:]] if shape and shape[:1] == before[:1] else shape)


def _read_expand(use: Use) -> str:
    return use.add("expand", use.first, size=list(use.output.shape))


def _read_broadcast(use: Use) -> str:
    return use.expanded(use.first[use.result or 0], list(use.output.shape))


def _read_transpose(use: Use) -> str:
    return use.add("transpose", use.first, dim0=use.arguments.get("axis0", -2), dim1=use.arguments.get("axis1", -1))


def _read_reversed_axes(use: Use) -> str:
    return use.add("permute", use.first, dims=list(range(use.output.ndim))[::-1])


def _read_slice(use: Use) -> str:
    x, dim, start, end, step = use.arguments.values()
    size = use.shape(x)[dim]
    chosen = range(size)[start:end:step]
    if step > 1:
        return use.add("index_select", x, use.constant("positions", list(chosen)), dim=dim)
    if len(chosen) == size:
        return use.context.name(x)
    return use.add("narrow", x, dim=dim, start=chosen.start, length=len(chosen))


def _read_split(use: Use) -> str:
    x, sizes, dim = use.arguments.values()
    if use.op == "chunk":
        return use.add("chunk", x, chunks=sizes, dim=dim, output=use.result)
    if isinstance(sizes, int):
        return use.add("split", x, split_size_or_sections=sizes, dim=dim, output=use.result)
    # A case has no empty tensors.
    output = np.count_nonzero(sizes[: use.result])
    return use.add("split", x, split_size_or_sections=list(filter(None, sizes)), dim=dim, output=int(output))


def _part(op: Splitting, x: Spec) -> Spelling:
    arguments = op.arguments
    output = arguments.pop("output")
    return Spelling(f"{function(f'torch.{op.name}', **arguments).call}[{output}]")


def _repeat_interleave(op: RepeatInterleave, x: Spec) -> Spelling:
    if isinstance(op.repeats, int):
        return function("torch.repeat_interleave", **op.arguments)
    counts = f"torch.tensor({list(op.repeats)}, device={{0}}.device)"
    return Spelling(invocation("torch.repeat_interleave", "{0}", counts, dim=op.dim, output_size=sum(op.repeats)))


def _read_repeat_interleave(use: Use) -> str:
    repeats = use.arguments["repeats"]
    if "dim" not in use.arguments or (use.context.is_node(repeats) and use.context.is_variable(repeats)):
        raise UnsupportedError("computed counts")
    if use.context.is_node(repeats):
        counts = use.context.value(repeats)
        repeats = counts.item() if counts.numel() == 1 else counts.tolist()
    return use.add("repeat_interleave", use.first, repeats=repeats, dim=use.arguments["dim"])


def _read_unbind(use: Use) -> str:
    return use.add("select", use.first, dim=use.arguments["dim"], index=use.result or 0)


_COPIES = "contiguous clone alias to _to_copy type_as lift_fresh_copy"
ROWS = {
    # nn.Identity returns its very input, whose gradient could then not be told from the output's.
    "identity": function_row(
        "torch.clone", layers="Identity", calls={_COPIES: _read_copy, "copy fill": _read_overwritten}
    ),
    **{name: function_row(f"torch.{name}") for name in ("flip", "tile", "tril", "triu", "unsqueeze")},
    "narrow": function_row("torch.narrow", calls={"slice": _read_slice}),
    "chunk": Row(_part, calls={"chunk": _read_split}),
    "split": Row(_part, calls={"split split_with_sizes": _read_split}),
    "repeat_interleave": Row(_repeat_interleave, calls={"repeat_interleave": _read_repeat_interleave}),
    "permute": function_row(
        "torch.permute", calls={"numpy_T": _read_reversed_axes, "movedim moveaxis": _read_moved_axes}
    ),
    "reshape": function_row(
        "torch.reshape", calls={"reshape reshape_as view view_as _unsafe_view ravel": _read_reshape}
    ),
    "select": function_row("torch.select", calls={"unbind": _read_unbind}),
    "transpose": function_row("torch.transpose", calls={"t mT swapaxes": _read_transpose}),
    "flatten": layer_row("torch.nn.Flatten"),
    "unflatten": layer_row("torch.nn.Unflatten", calls={"unflatten": _read_reshape}),
    **shared(Row(_method), "detach repeat roll"),
    "expand": Row(_method, calls={"expand expand_as broadcast_to": _read_expand, "broadcast_tensors": _read_broadcast}),
    "squeeze": Row(_method, calls={"squeeze": _read_reshape}),
    "cat": Row(_joined, calls={"cat concat concatenate": _read_cat}),
    "stack": Row(_joined),
    **shared(Row(_lookup), "gather index_select"),
}
