from harness.adapter import UnsupportedError
from harness.adapter.ops import Interpolate, Pad, PixelShuffle, PixelUnshuffle, Spec
from harness.adapter.table import Arguments, Row, Spelling, function, invocation, layer_row

_CHANNELS_FIRST = {3: "NCL", 4: "NCHW", 5: "NCDHW"}


def _interpolate(op: Interpolate, x: Spec) -> Spelling:
    target, rank = "paddle.nn.functional.interpolate", len(x.shape)
    arguments = {name: value for name, value in op.arguments.items() if value}
    name, kind = ("scale_factor", float) if op.size is None else ("size", int)
    arguments[name] = list(map(kind, op.requested(rank - 2)))
    if rank == 3 and op.mode == "nearest":
        # Paddle's nearest starts at two spatial axes.
        arguments[name].insert(0, kind(1))
        return Spelling(invocation(target, "{0}.unsqueeze(2)", **arguments) + ".squeeze(2)")
    return function(target, **arguments, data_format="NCW" if rank == 3 else _CHANNELS_FIRST[rank])


def _pad(op: Pad, x: Spec) -> Spelling:
    target, rank = "paddle.nn.functional.pad", len(x.shape)
    if min(op.pad) < 0:
        raise UnsupportedError("Paddle's pad does not crop")
    if op.mode == "constant":
        every_axis = [*op.pad, *[0] * (2 * rank - len(op.pad))]
        return function(target, pad=every_axis, value=op.value, pad_from_left_axis=False)
    if len(op.pad) != 2 * (rank - 2):
        raise UnsupportedError(f"Paddle's {op.mode} padding needs a batch axis and a channel axis")
    return function(target, pad=list(op.pad), mode=op.mode, data_format=_CHANNELS_FIRST[rank])


def _pixels(op: PixelShuffle | PixelUnshuffle, x: Spec) -> Arguments:
    if len(x.shape) != 4:
        raise UnsupportedError(f"Paddle's {op.name} takes only an input with four axes")
    return op.arguments


ROWS = {
    "interpolate": Row(_interpolate),
    "pad": Row(_pad, "Pad1D Pad2D Pad3D"),
    "pixel_shuffle": layer_row("paddle.nn.PixelShuffle", _pixels),
    "pixel_unshuffle": layer_row("paddle.nn.PixelUnshuffle", _pixels),
}
