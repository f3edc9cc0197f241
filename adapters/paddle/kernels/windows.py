"""Convolution, pooling, padding and resizing."""

from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import apply

from .given import Given, Output, channels_first, reads

_RANKS = (1, 2, 3)


def _each_axis(value: Any, rank: int) -> list[int]:
    values = np.ravel(value).tolist()
    return list(values * rank if len(values) == 1 else values)


def _sides(given: Given, sizes: tuple[int, ...], kernel: Any, stride: Any) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis, from any of the ways to give it."""
    padding, rank = given["padding"], len(sizes)
    if isinstance(padding, str):
        axes = zip(sizes, *(_each_axis(each, rank) for each in (kernel, stride, given.get("dilation", 1))), strict=True)
        totals = [max((-(-size // step) - 1) * step + (k - 1) * gap + 1 - size, 0) for size, k, step, gap in axes]
        return [(total // 2, total - total // 2) if padding.lower() == "same" else (0, 0) for total in totals]
    widths = _each_axis(padding, rank)
    if len(widths) == 2 * rank + 4:
        widths = widths[2:-2] if given.get("data_format", "NCL").endswith("C") else widths[4:]
    return (
        [(each, each) for each in widths] if len(widths) == rank else list(zip(widths[::2], widths[1::2], strict=True))
    )


def _even(sides: list[tuple[int, int]]) -> list[int]:
    if any(before != after for before, after in sides):
        raise UnsupportedError("more padding on one side than on the other")
    return [before for before, _ in sides]


def _conv_settings(given: Given, weight: Any, bias: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {name: _each_axis(given[name], weight.ndim - 2) for name in ("stride", "dilation")}
    settings |= {"groups": given["groups"], "kernel_size": list(weight.shape[2:]), "bias": bias is not None}
    return settings | {"weights": {"weight": weight, "bias": bias}}


def _conv(given: Given) -> Output:
    if given.get("padding_algorithm", "EXPLICIT") != "EXPLICIT":
        given.arguments["padding"] = given["padding_algorithm"]
    layout = channels_first(given["data_format"])
    x, weight = given.take("x", layout), given.take("weight")
    op = f"conv{x.ndim - 2}d"
    settings = _conv_settings(given, weight, given.take("bias"))
    settings["out_channels"] = len(weight)
    sides = _sides(given, x.shape[2:], weight.shape[2:], given["stride"])
    if str(given["padding"]).lower() == "same" and set(settings["stride"]) == {1}:
        return Output(apply(op, x, padding="same", **settings), layout, cut=[x])
    if all(before == after for before, after in sides):
        return Output(apply(op, x, padding=_even(sides), **settings), layout, cut=[x])
    padded = apply("pad", x, pad=[width for pair in reversed(sides) for width in pair])
    return Output(apply(op, padded, **settings), layout, cut=[x])


def _conv_transpose(given: Given) -> Output:
    given.require(output_size=None)
    if isinstance(given["padding"], str):
        raise UnsupportedError(f"padding={given['padding']}")
    layout = channels_first(given["data_format"])
    x, weight = given.take("x", layout), given.take("weight")
    settings = _conv_settings(given, weight, given.take("bias"))
    settings["padding"] = _even(_sides(given, x.shape[2:], weight.shape[2:], given["stride"]))
    settings["output_padding"] = _each_axis(given["output_padding"], x.ndim - 2)
    op = f"conv_transpose{x.ndim - 2}d"
    return Output(apply(op, x, out_channels=weight.shape[1] * given["groups"], **settings), layout, cut=[x])


def _pool(given: Given) -> Output:
    layout = channels_first(given.get("data_format"))
    x = given.take("x", layout)
    kernel = _each_axis(given["kernel_size"], x.ndim - 2)
    stride = _each_axis(given.get("stride", kernel), x.ndim - 2)
    settings: dict[str, Any] = {"kernel_size": kernel, "stride": stride, "ceil_mode": given["ceil_mode"]}
    settings["padding"] = _even(_sides(given, x.shape[2:], kernel, stride))
    settings |= {name: given[name] for name in ("dilation", "divisor_override") if given.get(name)}
    if "exclusive" in given.arguments:
        settings["count_include_pad"] = not given["exclusive"]
    return Output(apply(given.name, x, **settings), layout, cut=[x])


def _adaptive_pool(given: Given) -> Output:
    layout = channels_first(given.get("data_format"))
    x = given.take("x", layout)
    sizes = [
        asked or size for asked, size in zip(_each_axis(given["output_size"], x.ndim - 2), x.shape[2:], strict=True)
    ]
    return Output(apply(given.name, x, output_size=sizes), layout, cut=[x])


def _pad(given: Given) -> Output:
    widths, rank, mode = np.ravel(given["pad"]).tolist(), given.arguments["x"].ndim, given["mode"]
    is_every_axis = mode == "constant" and len(widths) == 2 * rank
    if not is_every_axis and len(widths) != 2 * (rank - 2):
        raise UnsupportedError("padding of some of the axes")
    if is_every_axis and given.get("pad_from_left_axis", True):
        widths = np.reshape(widths, (-1, 2))[::-1].ravel().tolist()
    layout, value = channels_first(None if is_every_axis else given.get("data_format")), given["value"]
    return Output(
        apply("pad", given.take("x", layout), pad=widths, mode=mode, value=value * (mode == "constant")), layout
    )


def _interpolate(given: Given) -> Output:
    given.require(align_mode=0, antialias=False)
    layout, mode = channels_first(given.get("data_format")), given["mode"].lower()
    settings = {name: given[name] for name in ("size", "scale_factor", "recompute_scale_factor") if given.get(name)}
    expression = apply(given.name, given.take("x", layout), mode=mode, align_corners=given["align_corners"], **settings)
    return Output(expression, layout)


def _pixels(given: Given) -> Output:
    layout, factor = channels_first(given["data_format"]), list(given.arguments)[1]
    return Output(apply(given.name, given.take("x", layout), **{factor: given[factor]}), layout)


def _ranks(names: str) -> str:
    return " ".join(f"F.{name.format(rank)}" for name in names.split() for rank in _RANKS)


KERNELS = {
    **reads(_ranks("conv{}d"), _conv),
    # The layers call this.
    **reads("F.conv._conv_nd", _conv),
    **reads(_ranks("conv{}d_transpose"), _conv_transpose, is_partial=True),
    **reads(_ranks("avg_pool{}d max_pool{}d"), _pool, is_partial=True),
    **reads(_ranks("adaptive_avg_pool{}d adaptive_max_pool{}d"), _adaptive_pool),
    **reads("F.pad", _pad, is_partial=True),
    **reads("F.interpolate", _interpolate, is_partial=True),
    **reads("F.pixel_shuffle F.pixel_unshuffle", _pixels),
}
