from harness.errors import UnsupportedError
from harness.ops import OPS, Spec
from harness.ops.pooling import Pool

from ...spelling import Row, Spelling, layer


def _pool(op: Pool, x: Spec) -> Spelling:
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    if max(op.each_axis(arguments.pop("dilation", 1))) > 1:
        raise UnsupportedError("Paddle's max pooling has no dilation")
    if "count_include_pad" in arguments:
        arguments["exclusive"] = not arguments.pop("count_include_pad")
    return layer(f"paddle.nn.{type(op).__name__.removesuffix('d')}D", **arguments)


ROWS: dict[str, Row] = {name: _pool for name, op in OPS.items() if issubclass(op, Pool)}
