from harness.ops import OPS, Spec
from harness.ops.convolution import Conv, ConvTranspose

from ...spelling import Row, Spelling, layer


def _convolution(op: Conv | ConvTranspose, x: Spec) -> Spelling:
    return layer(f"torch.nn.{type(op).__name__}", in_channels=x.shape[1], **op.arguments)


ROWS: dict[str, Row] = {name: _convolution for name, op in OPS.items() if issubclass(op, Conv | ConvTranspose)}
