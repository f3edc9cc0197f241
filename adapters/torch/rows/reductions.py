from harness.ops import Spec
from harness.ops.reductions import LogSumExp, Norm, Reduction

from ...spelling import Row, Spelling, function, shared
from .elementwise import namesake


def _one_axis(op: Reduction, x: Spec) -> Spelling:
    if op.dim is None:
        return function(f"torch.{op.name}")
    return Spelling(namesake(op, x).call + ("" if op.name == "prod" else ".values"))


def _axes_listed(op: Reduction, x: Spec) -> Spelling:
    return function(f"torch.{op.name}", dim=op.axes(len(x.shape)), keepdim=op.keepdim)


def _logsumexp(op: LogSumExp, x: Spec) -> Spelling:
    return function("torch.logsumexp", dim=op.axes(len(x.shape)) or 0, keepdim=op.keepdim)


def _norm(op: Norm, x: Spec) -> Spelling:
    return function("torch.linalg.vector_norm", ord=op.p, dim=op.dim, keepdim=op.keepdim)


ROWS: dict[str, Row] = {
    **shared(namesake, "cumprod cumsum mean std sum var"),
    **shared(_one_axis, "max min prod"),
    **shared(_axes_listed, "amax amin"),
    "logsumexp": _logsumexp,
    "norm": _norm,
}
