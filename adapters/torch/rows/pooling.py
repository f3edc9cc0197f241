from harness.ops import OPS, Spec
from harness.ops.pooling import Pool

from ...spelling import Row, Spelling, layer


def _pool(op: Pool, x: Spec) -> Spelling:
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    return layer(f"torch.nn.{type(op).__name__}", **arguments)


ROWS: dict[str, Row] = {name: _pool for name, op in OPS.items() if issubclass(op, Pool)}
