from harness.ops import Spec
from harness.ops.embedding import Embedding

from ...spelling import Row, Spelling, layer


def _embedding(op: Embedding, x: Spec) -> Spelling:
    return layer("paddle.nn.Embedding", **op.arguments)


ROWS: dict[str, Row] = {"embedding": _embedding}
