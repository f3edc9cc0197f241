"""Ops that find positions, and those that read or write at them."""

from harness.adapter.ops import Index, IndexAdd, OneHot, Scatter, Spec, TopK, WholeSort, Writing
from harness.adapter.table import Row, Spelling, function, function_row, invocation, literal, placeholders, shared


def _topk(op: TopK, x: Spec) -> Spelling:
    both = function("paddle.topk", k=op.k, axis=op.dim, largest=op.largest)
    return Spelling(f"{both.call}[{int(op.routes)}]")


def _sort(op: WholeSort, x: Spec) -> Spelling:
    target = "paddle.argsort" if op.routes else "paddle.sort"
    return function(target, axis=op.dim, descending=op.descending, stable=op.stable)


def _index(op: Index, x: Spec, *indices: Spec) -> Spelling:
    return Spelling(f"{{0}}[{':, ' * (op.dim % len(x.shape))}{', '.join(placeholders(1 + len(indices))[1:])}]")


def _scatter(op: Writing, x: Spec, index: Spec, src: Spec | None = None) -> Spelling:
    source = "{2}"
    if isinstance(op, Scatter) and src is None:
        source = f"paddle.full_like({{1}}, {literal(op.value)}, dtype={{0}}.dtype)"
    reduce = "assign" if isinstance(op, Scatter) else "add"
    return Spelling(
        invocation("paddle.put_along_axis", "{0}", "{1}", source, axis=op.dim, reduce=reduce, broadcast=False)
    )


def _index_add(op: IndexAdd, *inputs: Spec) -> Spelling:
    if op.alpha == 1:
        return Spelling(invocation("paddle.index_add", "{0}", "{1}", literal(op.dim), "{2}"))
    call = invocation("paddle.index_add", "{0}", "{1}", literal(op.dim), "{2}", alpha=op.alpha)
    return Spelling(call, recent_arguments={"alpha": "paddle.index_add"})


def _one_hot(op: OneHot, x: Spec) -> Spelling:
    return Spelling(function("paddle.nn.functional.one_hot", **op.arguments).call + ".astype('int64')")


ROWS = {
    **{name: function_row(f"paddle.{name}", renamed={"dim": "axis"}) for name in ("argmax", "argmin")},
    **shared(Row(_sort), "argsort sort"),
    "topk": Row(_topk),
    "index": Row(_index),
    **shared(Row(_scatter), "scatter scatter_add"),
    "index_add": Row(_index_add),
    "one_hot": Row(_one_hot),
}
