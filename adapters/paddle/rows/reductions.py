from harness.errors import UnsupportedError
from harness.ops import Spec
from harness.ops.reductions import LogSumExp, Std

from ...spelling import Row, Spelling, function
from .elementwise import calling


def _std(op: Std, x: Spec) -> Spelling:
    if op.correction > 1:
        raise UnsupportedError("Paddle's std takes a correction of 0 or 1 only")
    return function("paddle.std", axis=op.dim, unbiased=op.correction == 1, keepdim=op.keepdim)


def _logsumexp(op: LogSumExp, x: Spec) -> Spelling:
    if len(x.shape) > 4:
        raise UnsupportedError("Paddle's logsumexp takes at most four axes")
    return calling("logsumexp")(op, x)


ROWS: dict[str, Row] = {
    **{name: calling(name) for name in ("amax", "amin", "cumsum", "max", "mean", "min", "prod", "sum", "var")},
    "cumprod": calling("cumprod", dim="dim"),
    "logsumexp": _logsumexp,
    "norm": calling("linalg.vector_norm"),
    "std": _std,
}
