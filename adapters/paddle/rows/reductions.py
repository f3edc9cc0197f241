from dataclasses import replace

from harness.adapter import UnsupportedError
from harness.adapter.ops import LogSumExp, Spec, Std, Var
from harness.adapter.table import Arguments, Spelling, function, function_row

from ..reading import calling


def _std(op: Std, x: Spec) -> Arguments:
    if op.correction > 1:
        raise UnsupportedError("Paddle's std takes a correction of 0 or 1 only")
    return {"dim": op.dim, "unbiased": op.correction == 1, "keepdim": op.keepdim}


def _var(op: Var, x: Spec) -> Spelling:
    if op.correction <= 1:
        return function("paddle.var", axis=op.dim, unbiased=op.correction == 1, keepdim=op.keepdim)
    spelling = function("paddle.var", axis=op.dim, correction=op.correction, keepdim=op.keepdim)
    return replace(spelling, recent_arguments={"correction": "paddle.var"})


def _logsumexp(op: LogSumExp, x: Spec) -> Arguments:
    if len(x.shape) > 4:
        raise UnsupportedError("Paddle's logsumexp takes at most four axes")
    return op.arguments


ROWS = {
    **{name: calling(name, dim="axis") for name in "amax amin cumsum max mean min prod sum".split()},
    "cumprod": calling("cumprod"),
    "logsumexp": calling("logsumexp", _logsumexp, dim="axis"),
    "norm": calling("linalg.vector_norm", dim="axis"),
    "std": function_row("paddle.std", _std, renamed={"dim": "axis"}),
    "var": calling("var", dim="axis")._replace(spell=_var),
}
