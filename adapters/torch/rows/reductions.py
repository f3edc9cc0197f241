from harness.adapter.ops import LogSumExp, Reduction, Spec
from harness.adapter.table import Arguments, Row, Spelling, function, function_row

from ..aten import Use


def _one_axis(op: Reduction, x: Spec) -> Spelling:
    if op.dim is None:
        return function(f"torch.{op.name}")
    return Spelling(function(f"torch.{op.name}", **op.arguments).call + ("" if op.name == "prod" else ".values"))


def _axes_listed(op: Reduction, x: Spec) -> Arguments:
    return op.arguments | {"dim": op.axes(len(x.shape))}


def _logsumexp(op: LogSumExp, x: Spec) -> Arguments:
    return op.arguments | {"dim": op.axes(len(x.shape)) or 0}


def _read_variance(use: Use) -> str:
    is_unbiased = use.arguments.pop("unbiased", None)
    return use.as_op() if is_unbiased is None else use.as_op(correction=int(is_unbiased))


def _read_extreme(use: Use) -> str:
    if "other" in use.arguments:
        use.op += "imum"
    elif use.result:
        use.op, use.result = f"arg{use.op}", None
    return use.as_op()


def _read_any(use: Use) -> str:
    """A count of the elements that decide it."""
    is_any, numbers = use.call == "any", use.cast(use.cast(use.first, "bool"), "int64")
    deciding = numbers if is_any else use.add("sub", numbers, other=1)
    count = use.add("sum", deciding, dim=use.arguments.get("dim"), keepdim=use.arguments.get("keepdim", False))
    return use.add("ne" if is_any else "eq", count, other=0)


ROWS = {
    **{name: function_row(f"torch.{name}") for name in ("cumprod", "cumsum", "mean")},
    "sum": function_row("torch.sum", calls={"all any": _read_any}),
    **{name: function_row(f"torch.{name}", calls={name: _read_variance}) for name in ("std", "var")},
    **{name: function_row(f"torch.{name}", _axes_listed) for name in ("amax", "amin")},
    **{name: Row(_one_axis, calls={name: _read_extreme}) for name in ("max", "min")},
    "prod": Row(_one_axis),
    "logsumexp": function_row("torch.logsumexp", _logsumexp),
    "norm": function_row("torch.linalg.vector_norm", calls={"linalg_vector_norm": None}, renamed={"p": "ord"}),
}
