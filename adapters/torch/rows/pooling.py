from harness.errors import UnsupportedError
from harness.ops import OPS, Spec
from harness.ops.pooling import Pool

from ...spelling import Row, Spelling, layer


def _pool(op: Pool, x: Spec) -> Spelling:
    if op.name == "avg_pool3d":
        kernel = op.each_axis(op.arguments["kernel_size"])
        if any(size < extent for size, extent in zip(x.shape[2:], kernel, strict=True)):
            raise UnsupportedError("PyTorch's avg_pool3d takes no kernel larger than the unpadded input")
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    return layer(f"torch.nn.{type(op).__name__}", **arguments)


ROWS: dict[str, Row] = {name: _pool for name, op in OPS.items() if issubclass(op, Pool)}
