"""Convolution and pooling."""

from harness.adapter import UnsupportedError
from harness.adapter.ops import OPS, Conv, ConvTranspose, Pool, Spec
from harness.adapter.table import Arguments, layer_row

from ..aten import Use


def _channels(op: Conv | ConvTranspose, x: Spec) -> Arguments:
    return {"in_channels": x.shape[1]} | op.arguments


def _read_conv(use: Use) -> str:
    weights = use.take_weights()
    kernel = list(weights["weight"].value.shape[2:])
    channels = use.output.shape[-len(kernel) - 1]
    return use.as_op(weights, out_channels=channels, kernel_size=kernel, bias="bias" in weights)


def _pool(op: Pool, x: Spec) -> Arguments:
    if op.name == "avg_pool3d":
        kernel = op.each_axis(op.arguments["kernel_size"])
        if any(size < extent for size, extent in zip(x.shape[2:], kernel, strict=True)):
            raise UnsupportedError("PyTorch's avg_pool3d takes no kernel larger than the unpadded input")
    return {name: value for name, value in op.arguments.items() if value is not None}


ROWS = {
    name: layer_row(f"torch.nn.{op.__name__}", _channels, calls={name: _read_conv})
    for name, op in OPS.items()
    if issubclass(op, Conv | ConvTranspose)
}
ROWS |= {name: layer_row(f"torch.nn.{op.__name__}", _pool) for name, op in OPS.items() if issubclass(op, Pool)}
