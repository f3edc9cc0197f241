import re

import numpy as np

from harness.adapter.ops import Interpolate, Spec
from harness.adapter.table import Arguments, function_row, layer_row

from ..aten import Use

_UPSAMPLES = (
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
    "upsample_bicubic2d upsample_trilinear3d"
)


def _interpolate(op: Interpolate, x: Spec) -> Arguments:
    # Even align_corners=False is refused with nearest.
    return {name: value for name, value in op.arguments.items() if value}


def _read_upsample(use: Use) -> str:
    factors = use.arguments.get("scale_factors")
    settings: Arguments = {"scale_factor": list(factors)} if factors else {"size": list(use.output.shape[2:])}
    if use.arguments.get("align_corners"):
        settings["align_corners"] = True
    return use.add("interpolate", use.first, mode=re.sub(r"upsample_|\dd", "", use.call), **settings)


def _read_pad(use: Use) -> str:
    widths, result = use.arguments["pad"], use.named(use.first)
    if not any(widths):
        return result
    if "float" in use.output_dtype or use.arguments.get("mode", "constant") != "constant" or min(widths) < 0:
        return use.as_op()
    # The catalogue pads floats only. Labels and masks are joined with a block of the value.
    for position, width in enumerate(widths):
        shape, dim = use.shape(result), -1 - position // 2
        shape[dim] = width
        if width:
            block = use.constant("padding", np.full(shape, use.arguments["value"] or 0), use.output_dtype)
            result = use.add("cat", *((result, block) if position % 2 else (block, result)), dim=dim)
    return result


ROWS = {
    "interpolate": function_row("torch.nn.functional.interpolate", _interpolate, calls={_UPSAMPLES: _read_upsample}),
    "pad": function_row("torch.nn.functional.pad", calls={"pad constant_pad_nd": _read_pad}),
    "pixel_shuffle": layer_row("torch.nn.PixelShuffle"),
    "pixel_unshuffle": layer_row("torch.nn.PixelUnshuffle"),
}
