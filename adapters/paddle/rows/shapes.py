"""Shape and index ops."""

import itertools

from harness.adapter.ops import (
    Cat,
    Gather,
    Narrow,
    Op,
    Permute,
    RepeatInterleave,
    Select,
    Spec,
    Splitting,
    Stack,
    Transpose,
    Unflatten,
)
from harness.adapter.table import (
    Arguments,
    Row,
    Spelling,
    function,
    function_row,
    invocation,
    layer_row,
    placeholders,
    shared,
)

from ..reading import calling


def _detach(op: Op, x: Spec) -> Spelling:
    return Spelling("{0}.detach()")


def _unflatten(op: Unflatten, x: Spec) -> Arguments:
    return {"dim": op.dim % len(x.shape), "unflattened_size": list(op.unflattened_size)}


def _transpose(op: Transpose, x: Spec) -> Spelling:
    axes = list(range(len(x.shape)))
    axes[op.dim0], axes[op.dim1] = axes[op.dim1], axes[op.dim0]
    return function("paddle.transpose", perm=axes)


def _permute(op: Permute, x: Spec) -> Spelling:
    return function("paddle.transpose", perm=[dim % len(x.shape) for dim in op.dims])


def _joined(op: Cat | Stack, *parts: Spec) -> Spelling:
    target = "paddle.concat" if isinstance(op, Cat) else "paddle.stack"
    return Spelling(invocation(target, f"[{', '.join(placeholders(len(parts)))}]", axis=op.dim))


def _subscript(dim: int, x: Spec, index: str) -> Spelling:
    return Spelling(f"{{0}}[{':, ' * (dim % len(x.shape))}{index}]")


def _select(op: Select, x: Spec) -> Spelling:
    return _subscript(op.dim, x, str(op.index))


def _narrow(op: Narrow, x: Spec) -> Spelling:
    return _subscript(op.dim, x, f"{op.start}:{op.start + op.length or ''}")


def _gather(op: Gather, x: Spec, index: Spec) -> Spelling:
    return function("paddle.take_along_axis", 2, axis=op.dim, broadcast=False)


def _part(op: Splitting, x: Spec) -> Spelling:
    """Paddle counts parts where PyTorch gives their size, and makes no shorter last one."""
    length = x.shape[op.dim]
    sizes = [stop - start for start, stop in itertools.pairwise([*op.starts(length), length])]
    if op.name == "chunk" and len(set(sizes)) == 1:
        parts = function("paddle.chunk", chunks=len(sizes), axis=op.dim)
    else:
        parts = function("paddle.split", num_or_sections=sizes, axis=op.dim)
    return Spelling(f"{parts.call}[{op.output}]")


def _repeat_interleave(op: RepeatInterleave, x: Spec) -> Spelling:
    if isinstance(op.repeats, int):
        return function("paddle.repeat_interleave", repeats=op.repeats, axis=op.dim)
    counts = f"paddle.to_tensor({list(op.repeats)})"
    return Spelling(invocation("paddle.repeat_interleave", "{0}", counts, axis=op.dim))


ROWS = {
    **shared(Row(_part), "chunk split"),
    "repeat_interleave": Row(_repeat_interleave),
    "identity": function_row("paddle.assign", layers="Identity"),
    **{name: calling(name, dim="axis") for name in ("index_select", "squeeze", "unsqueeze")},
    **{name: calling(name, dims="axis") for name in ("flip", "roll")},
    **{name: calling(name) for name in ("reshape", "tril", "triu")},
    "expand": calling("expand", size="shape"),
    "tile": calling("tile", dims="repeat_times"),
    "repeat": function_row("paddle.tile", renamed={"repeats": "repeat_times"}),
    "flatten": layer_row("paddle.nn.Flatten", renamed={"start_dim": "start_axis", "end_dim": "stop_axis"}),
    "unflatten": layer_row("paddle.nn.Unflatten", _unflatten, renamed={"dim": "axis", "unflattened_size": "shape"}),
    **shared(Row(_joined), "cat stack"),
    "detach": Row(_detach),
    "gather": Row(_gather),
    "narrow": Row(_narrow),
    "permute": Row(_permute),
    "select": Row(_select),
    "transpose": Row(_transpose),
}
