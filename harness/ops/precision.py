"""The dtype that an op runs in, where its operands differ or autocast is on. The rules are PyTorch's."""

from collections.abc import Sequence
from typing import NamedTuple

from .broadcasting import Binary
from .dtypes import FLOAT32, FLOATS
from .op import Op
from .specs import Spec

_IN_HALF = """bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d gru linear lstm matmul
multi_head_attention prelu rnn scaled_dot_product_attention"""
_IN_FLOAT32 = """binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss huber_loss
kl_div l1_loss margin_ranking_loss mse_loss nll_loss prod smooth_l1_loss soft_margin_loss"""
_IN_FLOAT32_ON = {
    "cpu": "adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d",
    "cuda": """cosine_similarity cumprod cumsum exp expm1 group_norm interpolate layer_norm log log1p log_softmax
    logsumexp norm normalize pairwise_distance pow reciprocal rms_norm rsqrt softmax softmin softplus square sum""",
}
_FLOAT32_OPS = {device: frozenset(f"{_IN_FLOAT32} {own}".split()) for device, own in _IN_FLOAT32_ON.items()}
_HALF_OPS = frozenset(_IN_HALF.split())
_PROMOTING = frozenset("cat cosine_similarity pairwise_distance stack where".split())
"""Beside the binary ops, these take floats of several dtypes."""


class Autocast(NamedTuple):
    dtype: str
    device: str = "cpu"

    def target(self, op: Op) -> str | None:
        """The dtype that the op's float operands are cast to. None leaves them as they are."""
        if op.name in _HALF_OPS:
            return self.dtype
        pads_in_float32 = op.name == "pad" and self.device == "cpu" and op.arguments["mode"] in ("reflect", "replicate")
        return FLOAT32.name if pads_in_float32 or op.name in _FLOAT32_OPS[self.device] else None


def promoted(inputs: Sequence[Spec]) -> str | None:
    """The float dtype that holds them all, or None if none is a float. A scalar gives way to a tensor with axes."""
    floats = [spec for spec in inputs if spec.is_float]
    dtypes = {spec.dtype for spec in [spec for spec in floats if spec.shape] or floats}
    if len(dtypes) <= 1:
        return next(iter(dtypes), None)
    return max((FLOATS[name].compute for name in dtypes), key=lambda dtype: dtype.bits).name


def common_dtype(op: Op, inputs: Sequence[Spec], autocast: Autocast | None = None) -> str | None:
    """The dtype that the op takes all float inputs in. None if it has none, or refuses to mix them."""
    if autocast and (target := autocast.target(op)):
        return target
    mixes = autocast or isinstance(op, Binary) or op.name in _PROMOTING
    return promoted(inputs) if mixes or len({spec.dtype for spec in inputs if spec.is_float}) == 1 else None


def taken_as(inputs: Sequence[Spec], dtype: str | None) -> list[Spec]:
    return [Spec(spec.shape, dtype) if dtype and spec.is_float else spec for spec in inputs]
