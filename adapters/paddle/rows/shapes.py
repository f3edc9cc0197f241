"""Shape and index ops."""

from harness.ops import Op, Spec
from harness.ops.indexing import Gather, Narrow, Select
from harness.ops.joining import Cat, Stack
from harness.ops.reshaping import Flatten, Permute, Transpose, Unflatten

from ...spelling import Row, Spelling, function, invocation, layer, placeholders
from .elementwise import calling


def _detach(op: Op, x: Spec) -> Spelling:
    return Spelling("{0}.detach()")


def _flatten(op: Flatten, x: Spec) -> Spelling:
    return layer("paddle.nn.Flatten", start_axis=op.start_dim, stop_axis=op.end_dim)


def _unflatten(op: Unflatten, x: Spec) -> Spelling:
    return layer("paddle.nn.Unflatten", axis=op.dim % len(x.shape), shape=list(op.unflattened_size))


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


ROWS: dict[str, Row] = {
    **{name: calling(name) for name in ("flip", "index_select", "reshape", "roll", "squeeze", "unsqueeze")},
    "cat": _joined,
    "detach": _detach,
    "expand": calling("expand", size="shape"),
    "flatten": _flatten,
    "gather": _gather,
    "identity": calling("assign"),
    "narrow": _narrow,
    "permute": _permute,
    "repeat": calling("tile", repeats="repeat_times"),
    "select": _select,
    "stack": _joined,
    "tile": calling("tile", dims="repeat_times"),
    "transpose": _transpose,
    "tril": calling("tril"),
    "triu": calling("triu"),
    "unflatten": _unflatten,
}
