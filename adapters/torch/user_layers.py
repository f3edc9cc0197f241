"""Describe PyTorch's modules."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from harness.adapter.models import Layer, Settings, Weight, describe_dropout, plain_settings, switch_off_drop_path
from harness.adapter.table import ops_by_layer

from .rows import ROWS

DROPOUT_KINDS = {"dropout": "", "dropout1d": "channel", "dropout2d": "channel", "dropout3d": "channel"}
DROPOUT_KINDS |= {"alpha_dropout": "alpha", "feature_alpha_dropout": "channel alpha"}
_CONTAINERS = (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
_OPS = ops_by_layer(ROWS)


def visible(path: str) -> str:
    """A path without the wrapper that `torch.compile` adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def own_modules(model: Any) -> dict[str, Any]:
    """The modules by path. A wrapper gives way to what it wraps, and a parametrization is part of its layer."""
    return {visible(path): module for path, module in model.named_modules() if "parametrizations" not in path}


def own_tensors(module: Any) -> dict[str, Any]:
    tensors = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
    if parametrize.is_parametrized(module):
        for attribute, parts in module.parametrizations.items():
            suffixes = {"original": "", "original0": "_g", "original1": "_v"}
            for name, tensor in (*parts.named_parameters(), *parts.named_buffers()):
                tensors[attribute + suffixes.get(name, f"_{name}")] = tensor
    tensors |= {name: value for name, value in vars(module).items() if _is_constant(value)}
    return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


def _is_constant(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.requires_grad


def describe(path: str, module: Any, weights: dict[str, Weight]) -> Layer:
    """Describe a module, and switch its dropout off."""
    # GPT-2's Conv1D, from transformers, is a linear layer stored as [in, out].
    is_conv1d_linear = type(module).__name__ == "Conv1D" and hasattr(module, "nf")
    op = "linear" if is_conv1d_linear else _op(module)
    title = getattr(module, "original_name", type(module).__name__)
    return Layer(path, title, op, _settings(module, op), weights, is_conv1d_linear, _switch_off_dropout(module))


def _op(module: Any) -> str:
    for base in type(module).__mro__:
        if getattr(nn, base.__name__, None) is base:
            return "" if base in _CONTAINERS else _OPS.get(base.__name__, base.__name__.lower())
    return ""


def _settings(module: Any, op: str) -> Settings:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    settings = plain_settings(public, ("inplace", "transposed", "dropout"))
    if op in ROWS and (correct := ROWS[op].settings):
        correct(module, settings)
    return settings


def _switch_off_dropout(module: Any) -> tuple[str, ...]:
    """For the modules whose dropout does not go through a function that can be intercepted."""
    if not isinstance(module, nn.RNNBase):
        return switch_off_drop_path(module)
    rate, module.dropout = module.dropout, 0.0
    return describe_dropout(rate, module.training) * int(module.num_layers - 1)


def dropout_attribute(module: Any) -> str | None:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return "p"
    return "dropout" if isinstance(module, nn.MultiheadAttention) else None
