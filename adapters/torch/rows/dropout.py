from harness.ops import Spec
from harness.ops.dropout import Dropout

from ...spelling import Row, Spelling, invocation


def _dropout(op: Dropout, x: Spec, mask: Spec) -> Spelling:
    # PyTorch's dropout takes no mask, so it can be run in eval mode only.
    own = invocation("torch.nn.functional.dropout", "{0}", p=op.p, training=False)
    return Spelling(f"({{0}} * {{1}} * {op.scale!r} if {{training}} else {own})")


ROWS: dict[str, Row] = {"dropout": _dropout}
