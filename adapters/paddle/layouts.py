"""How Paddle spells the case key `layout`. Only inputs take one: a parameter is always contiguous."""

from harness.adapter import UnsupportedError

_MOST_SLICED = 6


def input_source(layout: str | None, axes: int) -> str:
    """An expression for a view of the tensor `{0}`."""
    if layout == "strided" and axes >= _MOST_SLICED:
        raise UnsupportedError(f"Paddle slices at most {_MOST_SLICED} axes, and a strided view needs one more")
    if layout == "strided":
        return "paddle.stack([{0}, paddle.zeros_like({0})], -1)[..., 0]"
    if layout == "channels_last" and axes in (4, 5):
        there, back = [0, *range(2, axes), 1], [0, axes - 1, *range(1, axes - 1)]
        return f"{{0}}.transpose({there}).contiguous().transpose({back})"
    return "{0}"
