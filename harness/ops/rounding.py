"""What each op may round inside, in half precision.

An op that is not listed computes in float32 and rounds once. It may also round what its kernel marks with
`may_be_stored`, and its backward pass may read the stored output.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from .op import Op
from .specs import Spec

PassName: TypeAlias = Literal["forward", "backward"]


class Roundings(NamedTuple):
    intermediates: bool = False
    """The pass is usually written as several kernels, or in the tensor's own type, so any intermediate is rounded."""
    short_sums: bool = False
    """It adds a few terms, such as overlapping windows, straight into its half-precision result."""


_LOSSES = """binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss huber_loss kl_div
l1_loss margin_ranking_loss mse_loss nll_loss smooth_l1_loss soft_margin_loss"""
_COMPOSITES = f"""{_LOSSES} add batch_norm cosine_similarity cumprod dropout gru index_add instance_norm
log_softmax logit logsumexp lstm multi_head_attention normalize pairwise_distance prod rnn rotary_embedding rsqrt
softmax softmin softsign sub tanhshrink"""
_INTERMEDIATES = {
    "forward": frozenset(f"{_COMPOSITES} conv_transpose1d conv_transpose2d conv_transpose3d pow".split()),
    "backward": frozenset(
        f"""{_COMPOSITES} adaptive_avg_pool3d amax amin atan cos div erf expm1 glu group_norm layer_norm log1p
        logsigmoid matmul max min maximum minimum mul norm pow prelu reciprocal remainder rms_norm
        scaled_dot_product_attention sigmoid sin sqrt std var""".split()
    ),
}
_SHORT_SUMS = {
    "forward": frozenset(
        """adaptive_avg_pool3d conv_transpose1d conv_transpose2d conv_transpose3d cross_entropy index_add nll_loss
        scatter_add""".split()
    ),
    "backward": frozenset(
        """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
        adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d conv_transpose1d conv_transpose2d
        conv_transpose3d embedding gather gru index index_select interpolate layer_norm lstm max_pool1d max_pool2d
        max_pool3d pad repeat repeat_interleave rnn scaled_dot_product_attention tile""".split()
    ),
}


def _is_broadcast(op: Op, inputs: Sequence[Spec]) -> bool:
    return inputs[0].shape != inputs[-1].shape


def _has_alpha(op: Op, inputs: Sequence[Spec]) -> bool:
    return bool(op.arguments["alpha"] != 1)


def _is_several_steps(op: Op, inputs: Sequence[Spec]) -> bool:
    """These powers are written as two products, or as a product or a root and then a division."""
    return op.arguments["exponent"] in (3, -2, -0.5)


def _is_strided(op: Op, inputs: Sequence[Spec]) -> bool:
    return op.arguments["dim"] not in (-1, len(inputs[0].shape) - 1)


def _is_batch_broadcast(op: Op, inputs: Sequence[Spec]) -> bool:
    return inputs[0].shape[:-2] != inputs[1].shape[:-2]


def _is_float16(op: Op, inputs: Sequence[Spec]) -> bool:
    return inputs[0].dtype == "float16"


class _Condition(NamedTuple):
    text: str
    holds: Callable[[Op, Sequence[Spec]], bool]


_IN_BOTH_PASSES = {
    **dict.fromkeys(("maximum", "minimum", "mul"), _Condition("if it broadcasts", _is_broadcast)),
    **dict.fromkeys(("add", "index_add", "sub"), _Condition("if alpha is not 1", _has_alpha)),
    **dict.fromkeys(("softmax", "softmin"), _Condition("along another axis than the last", _is_strided)),
    "matmul": _Condition("if it broadcasts", _is_batch_broadcast),
    "sigmoid": _Condition("in float16", _is_float16),
}
_ONLY_IF = {
    "forward": _IN_BOTH_PASSES | {"pow": _Condition("with the exponent 3, -2 or -0.5", _is_several_steps)},
    "backward": _IN_BOTH_PASSES,
}
"""Otherwise these are one kernel."""


def keeps_short_sums(name: str) -> bool:
    return any(name in names for names in _SHORT_SUMS.values())


def roundings(op: Op, inputs: Sequence[Spec], during: PassName) -> Roundings:
    condition = _ONLY_IF[during].get(op.name)
    is_composite = op.name in _INTERMEDIATES[during] and (condition is None or condition.holds(op, inputs))
    return Roundings(is_composite, op.name in _SHORT_SUMS[during])


def declaration(name: str, during: PassName) -> str:
    """In words, for the op reference. Empty if the pass rounds once."""
    condition = _ONLY_IF[during].get(name)
    intermediates = f"intermediates {condition.text}" if condition else "intermediates"
    parts = [intermediates] * (name in _INTERMEDIATES[during]) + ["short sums"] * (name in _SHORT_SUMS[during])
    return "; ".join(parts)
