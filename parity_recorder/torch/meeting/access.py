"""Reads and writes PyTorch's tensors and modules for a meeting."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from ...events import Site
from ...meeting.access import Access
from ...meeting.events import Module
from ...meeting.meetings import ROOM
from ..calls import Calls
from ..layers import is_transposed_linear, own_class
from ..optimizers import held
from ..ranks import ranks
from ..shadows import Shadows
from ..sites import unwrapped
from ..tensors import dtype_of, to_array, unreadable
from ..tracing import TorchTracer

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")


class TorchAccess(Access):
    module_call, positional = nn.Module._call_impl.__code__, "args"

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.shadows = Shadows()
        self.tracer = TorchTracer(calls, calls.session.sink.send, room=ROOM, shadows=self.shadows, has_rows=True)
        self.is_autograd_on = False
        """For the op in hand. The recorder's own ops run without it."""

    def site(self) -> Site:
        return self._calls.site()

    def is_tensor(self, value: Any) -> bool:
        is_plain = isinstance(value, torch.Tensor) and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        return is_plain and not (
            unreadable(value) or value.is_meta or value.is_complex() or nn.parameter.is_lazy(value)
        )

    def dtype(self, tensor: Any) -> str:
        return dtype_of(tensor)

    def storage(self, tensor: Any) -> Any:
        return tensor.untyped_storage()

    def real(self, tensor: Any) -> Any:
        return to_array(tensor)

    def shadow(self, tensor: Any) -> Any:
        return to_array(self.shadows.of(tensor) if self.shadows.has(tensor) else tensor)

    def start_shadow(self, tensor: Any, values: Any) -> None:
        is_own = not self.shadows.has(tensor) and np.array_equal(values, to_array(tensor))
        if self.has_shadow and not is_own:
            self.shadows.give(_distinct(tensor, tensor), _distinct(torch.from_numpy(values), tensor))

    def overwrite(self, tensor: Any, values: Any) -> None:
        _distinct(tensor.data, tensor).copy_(_distinct(torch.from_numpy(values), tensor))

    def value_id(self, tensor: Any) -> int | None:
        return self.tracer.id_of(tensor, self.site()) if tensor.is_floating_point() and tensor.numel() else None

    def name_value(self, tensor: Any, name: str) -> None:
        self.tracer.name(tensor, name)
        self.tracer.tracer.forget(self._calls.storages.number(tensor))

    def restart_trace(self) -> None:
        self.tracer.tracer.restart()

    def roots(self) -> list[Any]:
        return list(dict.fromkeys(map(unwrapped, self._calls.sites.roots)))

    def modules(self, root: Any) -> list[tuple[Module, dict[str, tuple[Any, bool]]]]:
        return [(_described(path, module), self._weights(module)) for path, module in root.named_modules()]

    def _weights(self, module: Any) -> dict[str, tuple[Any, bool]]:
        roles = {role: (each, False) for role, each in module._parameters.items()}
        saved = (role for role in module._buffers if role not in module._non_persistent_buffers_set)
        roles |= {role: (module._buffers[role], True) for role in saved}
        return {role: each for role, each in roles.items() if self.is_tensor(each[0]) and each[0].is_floating_point()}

    def optimized(self) -> list[Any]:
        return [each for optimizer in self._calls.session.optimizers for each in held(optimizer)]

    def is_trained(self, tensor: Any) -> bool:
        if not (tensor.requires_grad and tensor.is_leaf):
            return False
        # Data may need a gradient too.
        return isinstance(tensor, nn.Parameter) or any(tensor is each for each in self.optimized())

    def gradient(self, parameter: Any) -> Any:
        return parameter.grad

    def has_gradients(self) -> bool:
        return self.is_autograd_on

    def ranks(self) -> tuple[int, int]:
        return ranks()


def _distinct(values: Any, like: Any) -> Any:
    """Without the repeats of an expanded tensor, which cannot be written to."""
    return values[tuple(slice(None) if stride else slice(1) for stride in like.stride())]


def _described(path: str, module: Any) -> Module:
    is_transposed = is_transposed_linear(module)
    kind = "Linear" if is_transposed else own_class(module)
    path = ".".join(part for part in path.split(".") if part not in _WRAPPED)
    described = Module(path, type(module).__name__, kind, is_transposed=is_transposed)
    described.note_settings(vars(module))
    return described
