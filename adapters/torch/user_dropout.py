"""Switches dropout off, for two models whose masks cannot be shared."""

from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from harness.adapter.models import Observer, Tensor, describe_dropout

from .user_layers import DROPOUT_KINDS

_RATE_POSITIONS = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}


def _backward(tensors: Any, gradient: Any = None, **options: Any) -> None:
    """`Tensor.backward` or `autograd.backward`, without handing the call to the mode that is on."""
    options.setdefault("grad_tensors", gradient)
    # `torch.overrides.redispatch_function` does this, but only from PyTorch 2.13 on.
    with patch.object(torch.autograd, "has_torch_function", return_value=False):
        torch.autograd.backward(tensors, **options)


class WithoutDropout(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, args, kwargs = getattr(function, "__name__", "").partition(".")[0], list(args), dict(kwargs or {})
        if name == "backward":
            # A mode is off while it handles a call, but checkpointing runs the model's code inside this one.
            with self:
                return _backward(*args, **kwargs)
        if name in DROPOUT_KINDS:
            given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
            training = given.get("training", given.get("train"))
            result = self._skip(given["p"], training, DROPOUT_KINDS[name], x := given["input"])
            return x.copy_(result) if given.get("inplace") and result is not x else result
        if position := _RATE_POSITIONS.get(name):
            holder: Any = args if len(args) > position else kwargs
            key = position if holder is args else "dropout_p"
            if holder is args or key in kwargs:
                self._skip(holder[key], kwargs.get("training", True))
                holder[key] = 0.0
        return function(*args, **kwargs)

    def _skip(self, rate: float, training: bool, kind: str = "", tensor: Tensor = None) -> Tensor:
        for description in describe_dropout(rate, training, kind):
            tensor = self._observer.dropout(description, tensor)
        return tensor
