"""What a PyTorch module is."""

from typing import Any

from torch import nn

_CONTAINERS = (nn.Module, nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


def own_class(module: Any) -> str:
    """The name of PyTorch's own module class that it is or derives from, containers aside."""
    for base in type(module).__mro__:
        if getattr(nn, base.__name__, None) is base:
            return "" if base in _CONTAINERS else base.__name__
    return ""


def is_transposed_linear(module: Any) -> bool:
    """GPT-2's Conv1D, from transformers, is a linear layer stored as [in, out]."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")
