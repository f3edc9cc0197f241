from dataclasses import replace
from typing import Any

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.ops import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm, Spec
from harness.adapter.table import Arguments, Row, Spelling, WeightLayout, invocation, layer, layer_row

from ..reading import calling

_LARGEST_LAYER_NORM_EPS = 1e-3


def _affine(affine: bool, bias: bool) -> Arguments:
    return {"weight_attr": None if affine else False, "bias_attr": None if affine and bias else False}


def _by_rank(stem: str, x: Spec, stored: dict[str, WeightLayout], **arguments: Any) -> Spelling:
    # The layers go up to three spatial axes. More are flattened into one, which changes no statistic.
    spatial = len(x.shape) - 2
    target = f"paddle.nn.{stem}{spatial if 1 <= spatial <= 3 else 1}D"
    spelling = layer(target, 1, stored, num_features=x.shape[1], **arguments)
    flattened = f"{{layer}}({{0}}.flatten(2)).reshape({[-1, *x.shape[1:]]})"
    return spelling if spatial <= 3 else replace(spelling, call=flattened)


def _batch(op: BatchNorm, x: Spec) -> Spelling:
    stored = {"running_mean": WeightLayout(("_mean",)), "running_var": WeightLayout(("_variance",))}
    arguments = {"momentum": 1 - op.momentum, "epsilon": op.eps} | _affine(op.affine, op.bias)
    if op.track_running_stats:
        return _by_rank("BatchNorm", x, stored, **arguments)
    # Paddle always has running statistics. A momentum of 1 leaves them as they start.
    return _by_rank("BatchNorm", x, {}, **arguments | {"momentum": 1.0, "use_global_stats": False})


def _instance(op: InstanceNorm, x: Spec) -> Spelling:
    if op.track_running_stats:
        raise UnsupportedError("Paddle's instance norm keeps no running statistics")
    if op.affine and not op.bias:
        raise UnsupportedError("Paddle's instance norm has a weight only together with a bias")
    stored = {"weight": WeightLayout(("scale",))} if op.affine else {}
    return _by_rank("InstanceNorm", x, stored, epsilon=op.eps, **_affine(op.affine, op.bias))


def _statistics(layer: Any, found: Arguments) -> None:
    found["momentum"] = round(1 - found["momentum"], 12)
    found["training"] = layer.training and not found.get("use_global_stats")


def _group(op: GroupNorm, x: Spec) -> Arguments:
    return {"num_groups": op.num_groups, "num_channels": x.shape[1], "eps": op.eps} | _affine(op.affine, op.bias)


def _layer(op: LayerNorm, x: Spec) -> Spelling:
    if op.eps > _LARGEST_LAYER_NORM_EPS:
        raise UnsupportedError(f"Paddle's layer norm takes no eps above {_LARGEST_LAYER_NORM_EPS}")
    shape = op.affine_shape(x.shape)
    affine = _affine(op.elementwise_affine, op.bias)
    spelling = layer("paddle.nn.LayerNorm", normalized_shape=list(shape), epsilon=op.eps, **affine)
    # Paddle's needs an axis ahead of the normalized ones.
    return replace(spelling, call="{layer}({0}.unsqueeze(0)).squeeze(0)") if shape == x.shape else spelling


def _rms(op: RMSNorm, x: Spec) -> Spelling:
    # Paddle's rms_norm has no CPU kernel and no layer, so this is the formula that Paddle models use.
    eps = float(np.finfo("float64" if x.dtype == "float64" else "float32").eps) if op.eps is None else op.eps
    mean = invocation("paddle.mean", "{0} * {0}", axis=list(op.grouping(x.shape)[1]), keepdim=True)
    call = f"{{0}} * paddle.rsqrt({mean} + {eps!r})"
    if not op.elementwise_affine:
        return Spelling(f"({call})")
    # Made by a layer, it has the same name in every program. `paddle.create_parameter` counts on for ever.
    weight = invocation("paddle.nn.Layer().create_parameter", shape=list(op.affine_shape(x.shape)), dtype=x.dtype)
    holder = f"paddle.nn.ParameterDict(dict(weight={weight}))"
    return Spelling(f"({call} * {{layer}}.weight)", holder)


ROWS = {
    "batch_norm": Row(_batch, "BatchNorm BatchNorm1D BatchNorm2D BatchNorm3D SyncBatchNorm", settings=_statistics),
    "instance_norm": Row(_instance, "InstanceNorm1D InstanceNorm2D InstanceNorm3D", settings=_statistics),
    "group_norm": layer_row("paddle.nn.GroupNorm", _group, renamed={"eps": "epsilon"}),
    "layer_norm": Row(_layer, "LayerNorm"),
    "rms_norm": Row(_rms),
    "normalize": calling("nn.functional.normalize", dim="axis", eps="epsilon"),
}
