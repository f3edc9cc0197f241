from ...spelling import Row
from .elementwise import calling

_NAMESAKES = ("amax", "amin", "cumsum", "logsumexp", "max", "mean", "min", "prod", "std", "sum", "var")

ROWS: dict[str, Row] = {
    **{name: calling(name) for name in _NAMESAKES},
    "cumprod": calling("cumprod", dim="dim"),
    "norm": calling("linalg.vector_norm"),
}
