from harness.ops import Spec
from harness.ops.interpolation import Interpolate
from harness.ops.padding import Pad
from harness.ops.pixels import PixelShuffle, PixelUnshuffle

from ...spelling import Row, Spelling, function, layer


def _interpolate(op: Interpolate, x: Spec) -> Spelling:
    # Even align_corners=False is refused with nearest.
    arguments = {name: value for name, value in op.arguments.items() if value}
    return function("torch.nn.functional.interpolate", **arguments)


def _pad(op: Pad, x: Spec) -> Spelling:
    return function("torch.nn.functional.pad", **op.arguments)


def _pixels(op: PixelShuffle | PixelUnshuffle, x: Spec) -> Spelling:
    return layer(f"torch.nn.{type(op).__name__}", **op.arguments)


ROWS: dict[str, Row] = {
    "interpolate": _interpolate,
    "pad": _pad,
    "pixel_shuffle": _pixels,
    "pixel_unshuffle": _pixels,
}
