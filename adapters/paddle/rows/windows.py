"""Convolution and pooling."""

from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.ops import OPS, Conv, ConvTranspose, Pool, Spec
from harness.adapter.table import Arguments, layer_row

from ..reading import Reading


def _channels(op: Conv | ConvTranspose, x: Spec) -> Arguments:
    arguments = {"in_channels": x.shape[1]} | op.arguments
    arguments["bias_attr"] = None if arguments.pop("bias") else False
    return arguments


def _conv(op: Conv, x: Spec) -> Arguments:
    arguments = _channels(op, x)
    if op.padding_mode != "zeros":
        widths = {width for sides in op.widths()[2:] for width in sides}
        if len(widths) > 1:
            raise UnsupportedError(f"Paddle's convolution takes only one width of {op.padding_mode} padding")
        arguments["padding"] = widths.pop()
    return arguments


def _conv_transpose(op: ConvTranspose, x: Spec) -> Arguments:
    extras = zip(op.each_axis(op.output_padding), op.each_axis(op.stride), strict=True)
    if any(extra >= stride for extra, stride in extras):
        raise UnsupportedError("Paddle's transposed convolution takes only an output_padding below the stride")
    return _channels(op, x)


def _read_conv(given: Arguments) -> Reading | None:
    if given["data_format"].endswith("C") or not isinstance(given["padding"], str):
        return None
    channels, _, *kernel = given["weight"].shape
    settings = {"out_channels": channels, "kernel_size": kernel, "padding": given["padding"].lower()}
    settings["bias"] = given["bias"] is not None
    return Reading({name: given[name] for name in ("x", "weight", "bias")}, settings)


def _pool(op: Pool, x: Spec) -> Arguments:
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    if max(op.each_axis(arguments.pop("dilation", 1))) > 1:
        raise UnsupportedError("Paddle's max pooling has no dilation")
    if "count_include_pad" in arguments:
        arguments["exclusive"] = not arguments.pop("count_include_pad")
    return arguments


def _pool_settings(layer: Any, found: Arguments) -> None:
    if "exclusive" in found:
        found["count_include_pad"] = not found.pop("exclusive")


def _read_pool(given: Arguments) -> Reading | None:
    if given.get("return_mask") or given.get("data_format", "").endswith("C"):
        return None
    return Reading({"x": given["x"]}, {"count_include_pad": not given.get("exclusive")})


ROWS = {
    f"conv{rank}d": layer_row(f"paddle.nn.Conv{rank}D", _conv, calls={f"paddle.nn.functional.conv{rank}d": _read_conv})
    for rank in (1, 2, 3)
}
ROWS |= {f"conv_transpose{rank}d": layer_row(f"paddle.nn.Conv{rank}DTranspose", _conv_transpose) for rank in (1, 2, 3)}
ROWS |= {
    name: layer_row(
        f"paddle.nn.{op.__name__.removesuffix('d')}D",
        _pool,
        calls={f"paddle.nn.functional.{name}": _read_pool},
        settings=_pool_settings,
    )
    for name, op in OPS.items()
    if issubclass(op, Pool)
}
