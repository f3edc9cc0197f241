from harness.ops import Spec
from harness.ops.linear import Linear

from ...spelling import Row, Spelling, layer


def _linear(op: Linear, x: Spec) -> Spelling:
    return layer("torch.nn.Linear", in_features=x.shape[-1], **op.arguments)


ROWS: dict[str, Row] = {"linear": _linear}
