from dataclasses import replace

from harness.ops import Spec
from harness.ops.layer_norm import TrailingNorm
from harness.ops.normalization import GroupNorm, TrackingNorm
from harness.ops.normalize import Normalize

from ...spelling import Row, Spelling, function, layer


def _per_channel(target: str, op: TrackingNorm | GroupNorm, **sizes: int) -> Spelling:
    arguments = sizes | op.arguments
    if op.affine and not op.bias:
        return replace(layer(target, **arguments), recent_arguments={"bias": target})
    del arguments["bias"]
    return layer(target, **arguments)


def _tracking(op: TrackingNorm, x: Spec) -> Spelling:
    # The layers go up to three spatial axes. More are flattened into one, which changes no statistic.
    spatial = len(x.shape) - 2
    target = f"torch.nn.{type(op).__name__}{spatial if 1 <= spatial <= 3 else 1}d"
    spelling = _per_channel(target, op, num_features=x.shape[1])
    return spelling if spatial <= 3 else replace(spelling, call="{layer}({0}.flatten(2)).reshape_as({0})")


def _group(op: GroupNorm, x: Spec) -> Spelling:
    return _per_channel("torch.nn.GroupNorm", op, num_channels=x.shape[1])


def _trailing(op: TrailingNorm, x: Spec) -> Spelling:
    arguments = op.arguments | {"normalized_shape": op.affine_shape(x.shape)}
    return layer(f"torch.nn.{type(op).__name__}", **arguments)


def _normalize(op: Normalize, x: Spec) -> Spelling:
    return function("torch.nn.functional.normalize", **op.arguments)


ROWS: dict[str, Row] = {
    "batch_norm": _tracking,
    "instance_norm": _tracking,
    "group_norm": _group,
    "layer_norm": _trailing,
    "rms_norm": _trailing,
    "normalize": _normalize,
}
