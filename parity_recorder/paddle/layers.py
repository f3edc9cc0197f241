"""What a Paddle layer is."""

from typing import Any

from paddle import nn

STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}
_CONTAINERS = (nn.Layer, nn.Sequential, nn.LayerList, nn.LayerDict, nn.ParameterList)


def own_class(layer: Any) -> str:
    """The name of Paddle's own layer class that it is or derives from, containers aside."""
    for base in type(layer).__mro__:
        if getattr(nn, base.__name__, None) is base:
            return "" if base in _CONTAINERS else base.__name__
    return ""
