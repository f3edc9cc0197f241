"""Trading channels for resolution, and back."""

import random

from .arrays import Array
from .definition import Size, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Proposal, Shape, Spec, require


class _Blocks(Op):
    """Moves elements between [..., channels * r * r, h, w] and [..., channels, h * r, w * r]."""

    def channel_order(self) -> str:
        """How the deep side's channels nest: c the channel, i and j the row and column within a block."""
        return "cij"

    def check_layout(self, x: Spec) -> None:
        require_float(x)
        require(len(x.shape) >= 3, f"needs channels, height and width as its last axes, but was given {x}")

    def to_space(self, x: Array, factor: int) -> Array:
        *leading, depth, height, width = x.shape
        sizes = {"c": depth // factor**2, "i": factor, "j": factor, "h": height, "w": width}
        moved = _rearranged(x, sizes, self.channel_order() + "hw", "chiwj")
        return moved.reshape(*leading, -1, height * factor, width * factor)

    def to_depth(self, x: Array, factor: int) -> Array:
        *leading, channels, height, width = x.shape
        sizes = {"c": channels, "i": factor, "j": factor, "h": height // factor, "w": width // factor}
        moved = _rearranged(x, sizes, "chiwj", self.channel_order() + "hw")
        return moved.reshape(*leading, -1, sizes["h"], sizes["w"])


def _rearranged(x: Array, sizes: dict[str, int], old: str, new: str) -> Array:
    split = x.reshape(-1, *(sizes[axis] for axis in old))
    return split.transpose(0, *(1 + old.index(axis) for axis in new))


@register
class PixelShuffle(_Blocks):
    """y[..., c, h * r + i, w * r + j] = x[..., (c * r + i) * r + j, h, w], with r = `upscale_factor`."""

    name = "pixel_shuffle"
    upscale_factor: Size

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        (*leading, depth, height, width), factor = x.shape, self.upscale_factor
        require(depth % factor**2 == 0, f"needs a multiple of {factor**2} channels, but was given {x}")
        return Spec((*leading, depth // factor**2, height * factor, width * factor), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return self.to_space(x, self.upscale_factor)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.to_depth(grad, self.upscale_factor)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        factors = [factor for factor in (2, 3) if len(shape) == 4 and shape[1] % factor**2 == 0]
        return Proposal({"upscale_factor": rng.choice(factors)}) if factors else None


@register
class PixelUnshuffle(_Blocks):
    """y[..., (c * r + i) * r + j, h, w] = x[..., c, h * r + i, w * r + j], with r = `downscale_factor`."""

    name = "pixel_unshuffle"
    downscale_factor: Size

    def infer(self, x: Spec) -> Spec:
        self.check_layout(x)
        (*leading, channels, height, width), factor = x.shape, self.downscale_factor
        require(height % factor == width % factor == 0, f"{factor} must divide the last two axes of {x}")
        return Spec((*leading, channels * factor**2, height // factor, width // factor), x.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        return self.to_depth(x, self.downscale_factor)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": self.to_space(grad, self.downscale_factor)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        factors = [factor for factor in (2, 3) if len(shape) == 4 and shape[2] % factor == shape[3] % factor == 0]
        return Proposal({"downscale_factor": rng.choice(factors)}) if factors else None


@variant("blocks_outermost", "channels are ordered block first, as in TensorFlow's depth_to_space")
class _BlocksOutermost(_Blocks):
    def channel_order(self) -> str:
        return "ijc"


@variant("blocks_transposed", "rows and columns are swapped within each block")
class _BlocksTransposed(_Blocks):
    def channel_order(self) -> str:
        return "cji"
