"""Describe Paddle's layers in PyTorch's words."""

from typing import Any

from paddle import nn
from paddle.nn.layer.rnn import RNNBase

from harness.adapter.models import Layer, Settings, Weight, describe_dropout, drop_path_of, plain_settings
from harness.adapter.table import Row, ops_by_layer
from parity_recorder.paddle.layers import STATISTICS, own_class

from .rows import ROWS

_INTERNAL = ("_full_name", "_built", "_dtype", "_init_in_dynamic_mode", "_cast_to_low_precision", "name")
_RENAMED = {"ksize": "kernel_size", "divisor": "divisor_override"}
_OPS = ops_by_layer(ROWS)
_DROPOUT_KINDS = {nn.Dropout: "", nn.Dropout2D: "channel", nn.Dropout3D: "channel", nn.AlphaDropout: "alpha"}


def own_tensors(layer: Any) -> dict[str, Any]:
    tensors = dict(layer._parameters) | dict(layer._buffers)
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor is not None and tensor._is_initialized() and tensor.is_floating_point()
    }


def own_buffers(layer: Any) -> dict[str, Any]:
    """Paddle keeps running statistics as parameters."""
    tensors = dict(layer._buffers) | {name: layer._parameters.get(name) for name in STATISTICS}
    return {name: each for name, each in tensors.items() if each is not None and each._is_initialized()}


def describe(path: str, layer: Any, weights: dict[str, Weight]) -> Layer:
    # A recurrent layer's own parameters are second names for those of its cells.
    roles = {} if isinstance(layer, RNNBase) else weights
    roles = {STATISTICS.get(name, name.lstrip("_")): weight for name, weight in roles.items()}
    transposed = isinstance(layer, nn.Linear)
    name = own_class(layer)
    # A layer that the catalogue lacks is known by PyTorch's name for its class.
    op = _OPS.get(name) or name.lower().removeprefix("simple")
    settings = _settings(layer, op, ROWS[op] if name in _OPS else None)
    return Layer(path, type(layer).__name__, op, settings, roles, transposed, _own_dropout(layer))


def _renamed(attributes: dict[str, Any], ignored: tuple[str, ...]) -> Settings:
    return {_RENAMED.get(name, name): value for name, value in plain_settings(attributes, ignored).items()}


def _settings(layer: Any, op: str, row: Row | None) -> Settings:
    settings = _renamed(row.named_back(vars(layer)) if row else vars(layer), (*_INTERNAL, "inplace", "dropout"))
    if "pool" in op and "kernel_size" in settings:
        settings.setdefault("stride", settings["kernel_size"])
    if isinstance(settings.get("padding"), str):
        settings["padding"] = settings["padding"].lower()
    if row and row.settings:
        row.settings(layer, settings)
    return settings


def dropout_kind(mode: str) -> str:
    return "unscaled" if "infer" in mode else ""


def _own_dropout(layer: Any) -> tuple[str, ...]:
    if not layer.training:
        return ()
    for dropout, kind in _DROPOUT_KINDS.items():
        if isinstance(layer, dropout):
            kind = kind if getattr(layer, "axis", None) is None else "channel"
            return describe_dropout(float(layer.p), kind=kind or dropout_kind(getattr(layer, "mode", "")))
    if isinstance(layer, nn.MultiHeadAttention | RNNBase):
        return describe_dropout(layer.dropout) * (layer.num_layers - 1 if isinstance(layer, RNNBase) else 1)
    return drop_path_of(layer)


def switch_off_dropout(layer: Any) -> None:
    if not _own_dropout(layer):
        return
    if any(kind in _DROPOUT_KINDS for kind in type(layer).__mro__):
        layer.p = 0.0
    elif isinstance(layer, nn.MultiHeadAttention | RNNBase):
        layer.dropout = 0.0
    else:
        layer.training = False


def allow_backward(layer: Any) -> None:
    """A recurrent layer's fused kernel has no backward pass in eval mode, and the modes differ only in dropout."""
    if isinstance(layer, RNNBase) and not layer.training:
        layer.training, layer.dropout = True, 0.0
