"""Describe PyTorch's modules."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from harness.adapter.models import Layer, Settings, Weight, describe_dropout, drop_path_of, plain_settings
from harness.adapter.table import ops_by_layer
from parity_recorder.torch.layers import is_transposed_linear, own_class

from .rows import ROWS

DROPOUT_KINDS = {"dropout": "", "dropout1d": "channel", "dropout2d": "channel", "dropout3d": "channel"}
DROPOUT_KINDS |= {"alpha_dropout": "alpha", "feature_alpha_dropout": "channel alpha"}
_OPS = ops_by_layer(ROWS)


def visible(path: str) -> str:
    """A path without the wrapper that `torch.compile` adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def own_modules(model: Any) -> dict[str, Any]:
    """The modules by path. A wrapper gives way to what it wraps, and a parametrization is part of its layer."""
    return {visible(path): module for path, module in model.named_modules() if "parametrizations" not in path}


def direct_tensors(module: Any) -> dict[str, Any]:
    """Those that are attributes of the module itself."""
    tensors = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
    return tensors | {name: value for name, value in vars(module).items() if _is_constant(value)}


def own_tensors(module: Any) -> dict[str, Any]:
    tensors = direct_tensors(module)
    if parametrize.is_parametrized(module):
        for attribute, parts in module.parametrizations.items():
            suffixes = {"original": "", "original0": "_g", "original1": "_v"}
            for name, tensor in (*parts.named_parameters(), *parts.named_buffers()):
                tensors[attribute + suffixes.get(name, f"_{name}")] = tensor
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() or tensor.is_complex()}


def _is_constant(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.requires_grad


def describe(path: str, module: Any, weights: dict[str, Weight]) -> Layer:
    name, is_transposed = own_class(module), is_transposed_linear(module)
    op = "linear" if is_transposed else _OPS.get(name, name.lower())
    title = getattr(module, "original_name", type(module).__name__)
    return Layer(path, title, op, _settings(path, module, op), weights, is_transposed, _own_dropout(module))


def _settings(path: str, module: Any, op: str) -> Settings:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    settings = plain_settings(public, ("inplace", "transposed", "dropout"))
    if not path and hasattr(config := getattr(module, "config", None), "__dict__"):
        given = {f"config.{name}": value for name, value in vars(config).items() if not name.startswith("_")}
        settings |= plain_settings(given, ("config.transformers_version",))
    if op in ROWS and (correct := ROWS[op].settings):
        correct(module, settings)
    return settings


def _own_dropout(module: Any) -> tuple[str, ...]:
    """That which does not go through a function that can be intercepted."""
    if not isinstance(module, nn.RNNBase):
        return drop_path_of(module)
    return describe_dropout(module.dropout, module.training) * int(module.num_layers - 1)


def switch_off_dropout(module: Any) -> None:
    if isinstance(module, nn.RNNBase):
        module.dropout = 0.0
    elif drop_path_of(module):
        module.training = False
