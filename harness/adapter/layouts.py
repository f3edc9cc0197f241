"""The case key `layout`: the same values, lying otherwise in memory."""

from harness.ops.arrays import Array, namespace

__all__ = ["laid_out"]


def laid_out(array: Array, layout: str | None) -> Array:
    """A NumPy or CuPy array as the layout asks. `channels_last` changes only those of 4 and 5 axes."""
    xp = namespace(array)
    if layout == "strided":
        return xp.stack([array, xp.zeros_like(array)], -1)[..., 0]
    if layout == "channels_last" and array.ndim in (4, 5):
        return xp.moveaxis(xp.moveaxis(array, 1, -1).copy(order="C"), -1, 1)
    return array
