from typing import Any

from harness.errors import UnsupportedError
from harness.ops import OPS, Spec
from harness.ops.convolution import Conv, ConvTranspose

from ...spelling import Row, Spelling, layer


def _arguments(op: Conv | ConvTranspose, x: Spec) -> dict[str, Any]:
    arguments = {"in_channels": x.shape[1]} | op.arguments
    arguments["bias_attr"] = None if arguments.pop("bias") else False
    return arguments


def _conv(op: Conv, x: Spec) -> Spelling:
    arguments = _arguments(op, x)
    if op.padding_mode != "zeros":
        widths = {width for sides in op.widths()[2:] for width in sides}
        if len(widths) > 1:
            raise UnsupportedError(f"Paddle's convolution takes only one width of {op.padding_mode} padding")
        arguments["padding"] = widths.pop()
    return layer(f"paddle.nn.Conv{op.rank}D", **arguments)


def _conv_transpose(op: ConvTranspose, x: Spec) -> Spelling:
    extras = zip(op.each_axis(op.output_padding), op.each_axis(op.stride), strict=True)
    if any(extra >= stride for extra, stride in extras):
        raise UnsupportedError("Paddle's transposed convolution takes only an output_padding below the stride")
    return layer(f"paddle.nn.Conv{op.rank}DTranspose", **_arguments(op, x))


ROWS: dict[str, Row] = {name: _conv for name, op in OPS.items() if issubclass(op, Conv)}
ROWS |= {name: _conv_transpose for name, op in OPS.items() if issubclass(op, ConvTranspose)}
