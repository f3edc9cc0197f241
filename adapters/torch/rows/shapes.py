"""Shape and index ops."""

from harness.ops import Op, Spec
from harness.ops.indexing import Lookup

from ...spelling import Row, Spelling, function, invocation, layer, literal, placeholders, shared
from .elementwise import namesake


def _identity(op: Op, x: Spec) -> Spelling:
    # nn.Identity returns its very input, whose gradient could then not be told from the output's.
    return function("torch.clone")


def _layer(op: Op, x: Spec) -> Spelling:
    return layer(f"torch.nn.{op.name.title()}", **op.arguments)


def _method(op: Op, x: Spec) -> Spelling:
    given = [literal(value) for value in op.arguments.values() if value is not None]
    return Spelling(invocation(f"{{0}}.{op.name}", *given))


def _joined(op: Op, *parts: Spec) -> Spelling:
    return Spelling(invocation(f"torch.{op.name}", f"[{', '.join(placeholders(len(parts)))}]", **op.arguments))


def _lookup(op: Lookup, x: Spec, index: Spec) -> Spelling:
    return Spelling(invocation(f"torch.{op.name}", "{0}", literal(op.dim), "{1}"))


ROWS: dict[str, Row] = {
    "identity": _identity,
    **shared(_layer, "flatten unflatten"),
    **shared(_method, "detach expand repeat roll squeeze"),
    **shared(namesake, "flip narrow permute reshape select tile"),
    **shared(namesake, "transpose tril triu unsqueeze"),
    **shared(_joined, "cat stack"),
    **shared(_lookup, "gather index_select"),
}
