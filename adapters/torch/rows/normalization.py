from dataclasses import replace
from typing import Any

from harness.adapter.ops import OPS, GroupNorm, Spec, TrackingNorm, TrailingNorm
from harness.adapter.table import Arguments, Row, Spelling, function_row, layer, layer_row

from ..aten import Use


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


def _momentum(module: Any, found: Arguments) -> None:
    if module.momentum is None:
        found["momentum"] = "a cumulative average"


def _group(op: GroupNorm, x: Spec) -> Spelling:
    return _per_channel("torch.nn.GroupNorm", op, num_channels=x.shape[1])


def _trailing(op: TrailingNorm, x: Spec) -> Arguments:
    return op.arguments | {"normalized_shape": op.affine_shape(x.shape)}


def _read(use: Use) -> str:
    weights, fields = use.take_weights(), OPS[use.op].model_fields
    has = {"affine": "weight", "elementwise_affine": "weight", "track_running_stats": "running_mean"}
    settings = {name: role in weights for name, role in has.items() if name in fields}
    if "bias" in fields and "weight" in weights:
        settings["bias"] = "bias" in weights
    training = use.arguments.pop("training", use.arguments.pop("use_input_stats", None))
    if "running_mean" in weights:
        use.set_training(training)
    return use.as_op(weights, **settings)


_BATCH = "BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm"
_INSTANCE = "InstanceNorm1d InstanceNorm2d InstanceNorm3d"
ROWS = {
    "batch_norm": Row(_tracking, _BATCH, {"batch_norm": _read}, settings=_momentum),
    "instance_norm": Row(_tracking, _INSTANCE, {"instance_norm": _read}, settings=_momentum),
    "group_norm": Row(_group, "GroupNorm", {"group_norm": _read}),
    "layer_norm": layer_row("torch.nn.LayerNorm", _trailing, calls={"layer_norm": _read}),
    "rms_norm": layer_row("torch.nn.RMSNorm", _trailing, calls={"rms_norm": _read}),
    "normalize": function_row("torch.nn.functional.normalize"),
}
