from harness.adapter.ops import LogSumExp, Reduction, Spec
from harness.adapter.table import Arguments, Row, Spelling, function, function_row, shared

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


ROWS = {
    **{name: function_row(f"torch.{name}") for name in ("cumprod", "cumsum", "mean", "sum")},
    **{name: function_row(f"torch.{name}", calls={name: _read_variance}) for name in ("std", "var")},
    **{name: function_row(f"torch.{name}", _axes_listed) for name in ("amax", "amin")},
    **shared(Row(_one_axis), "max min prod"),
    "logsumexp": function_row("torch.logsumexp", _logsumexp),
    "norm": function_row("torch.linalg.vector_norm", calls={"linalg_vector_norm": None}, renamed={"p": "ord"}),
}
