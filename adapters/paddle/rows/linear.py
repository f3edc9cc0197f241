from harness.ops import Spec
from harness.ops.linear import Linear

from ...spelling import Row, Spelling, Stored, layer


def _linear(op: Linear, x: Spec) -> Spelling:
    return layer(
        "paddle.nn.Linear",
        1,
        {"weight": Stored(("weight",), transposed=True)},
        in_features=x.shape[-1],
        out_features=op.out_features,
        bias_attr=None if op.bias else False,
    )


ROWS: dict[str, Row] = {"linear": _linear}
