"""One pass of a user's PyTorch model: plain, or with a shadow of every op."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from harness.adapter import HostArray
from harness.adapter.models import Given, Observed, Run, Tensor, Watch
from parity_recorder.events import Site
from parity_recorder.torch.compared import ComparedSession
from parity_recorder.torch.schemas import Schema
from parity_recorder.torch.shadows import is_inexact
from parity_recorder.torch.tensors import graph_nodes, to_array, unreadable
from parity_recorder.torch.tracing import TorchTracer

_NORMAL = ("normal", "normal_", "randn", "randn_like")
_UNIFORM = ("uniform_", "rand", "rand_like")


def array_of(tensor: Tensor) -> HostArray:
    """It may share the tensor's memory. Half precision is widened to float32."""
    tensor = tensor.detach()
    tensor = torch.nested.to_padded_tensor(tensor, 0.0) if tensor.is_nested else tensor.to_dense()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    array: HostArray = to_array(tensor.float() if is_narrow else tensor)
    return array


def tensor_of(array: HostArray) -> Tensor:
    """It is only read."""
    has_order = all(stride >= 0 for stride in array.strides)
    return torch.from_numpy(array if has_order else array.copy())


def filled_like(tensor: Tensor, values: HostArray | None, dtype: Any = None) -> Tensor:
    """With its device and its strides."""
    source = tensor.detach() if values is None else tensor_of(values)
    if unreadable(tensor):
        return tensor.detach().clone()
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device=tensor.device)
    # An axis that is broadcast has one element to write.
    distinct = (*(slice(None) if stride else slice(1) for stride in tensor.stride()), ...)
    made[distinct].copy_(source[distinct])
    return made


class _Nowhere:
    def send(self, event: Any) -> None:
        pass


def session_for(watch: Watch, session: ComparedSession | None = None) -> ComparedSession:
    session = session or ComparedSession(_Nowhere(), watch.orders)
    session.sink, session.calls.judged = watch.judge or _Nowhere(), watch.judged if watch.judge else None
    session.common_dtype, session.calls.ignored_labels = watch.common_dtype, watch.ignored_labels
    session.calls.shadows.on_gap = watch.on_gap
    session.calls.choices = session.calls.choices if watch.follows_shadow else None
    return session


class TorchRun(Run):
    def __init__(
        self, call: Any, held: Callable[[str], Tensor], weights: Mapping[str, Tensor], watch: Watch | None
    ) -> None:
        self.call, self._held, self._watch = call, held, watch
        self._device = next((each.device for each in weights.values()), None)
        self._leaves = {id(each) for each in weights.values()}
        self.session = session_for(watch) if watch else None
        if watch and self.session:
            calls = self.session.calls
            calls.on_draw = self._share
            for tensor in weights.values():
                if tensor.requires_grad and not unreadable(tensor):
                    calls.shadows.own(tensor.detach())
            if tracing := watch.tracing:
                calls.tracer = TorchTracer(calls, tracing.take, tracing.keep, tracing.room, only_kept=tracing.only_kept)
                calls.corrections = tracing.corrections
                for name, tensor in weights.items():
                    if not unreadable(tensor):
                        calls.tracer.name(tensor, name)

    @property
    def changed_choices(self) -> int:  # type: ignore[override]
        return self.session.calls.choices.changed if self.session and self.session.calls.choices else 0

    @property
    def product_dtypes(self) -> list[str]:  # type: ignore[override]
        dtypes = self.session.calls.product_dtypes if self.session else ()
        return [str(dtype).removeprefix("torch.") for dtype in dtypes]

    def _aside(self) -> AbstractContextManager[None]:
        return self.session.calls.aside() if self.session else nullcontext()

    def tensor(self, given: Given, name: str) -> Tensor:
        dtype = getattr(torch, given.dtype)
        with self._aside():
            if isinstance(given.original, torch.Tensor):
                tensor = filled_like(given.original, given.values, dtype)
            else:
                tensor = tensor_of(given.values).to(self._device, dtype, copy=True)
            if self.session and given.shadow is not None:
                self.session.calls.shadows.give(tensor, tensor_of(given.shadow))
            if self.session and self.session.calls.tracer:
                self.session.calls.tracer.name(tensor, name)
        self._leaves.add(id(tensor))
        return tensor.requires_grad_(given.needs_gradient)

    def observe(self, tensor: Tensor) -> Observed:
        with self._aside():
            real = array_of(tensor)
            if not self.session:
                return Observed(real)
            calls = self.session.calls
            if unreadable(tensor) or not is_inexact(tensor):
                return Observed(real, real.astype(np.float64) if tensor.is_floating_point() else real)
            value = calls.tracer.id_of(tensor, calls.site()) if calls.tracer and tensor.numel() else None
            return Observed(real, to_array(calls.shadows.of(tensor)), value)

    def weight(self, name: str) -> Tensor:
        return self._held(name)

    def gradient(self, tensor: Tensor) -> Observed | None:
        return None if not tensor.is_leaf or tensor.grad is None else self.observe(tensor.grad)

    def backward(self, tensors: list[Tensor], seeds: list[Tensor]) -> None:
        # A function or a loss may use tensors of the user's that no model holds.
        leaves = (node.variable for node in graph_nodes(tensors) if node.name().endswith("AccumulateGrad"))
        others = [(leaf, leaf.grad) for leaf in leaves if id(leaf) not in self._leaves]
        self.other_leaves = len(others)
        try:
            for leaf, _ in others:
                leaf.grad = None
            torch.autograd.backward(tensors, [seed.to(each.device) for each, seed in zip(tensors, seeds, strict=True)])
        finally:
            for leaf, gradient in others:
                leaf.grad = gradient

    def needs_gradient(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad)

    def _share(self, schema: Schema, arguments: dict[str, Any], result: Tensor, site: Site) -> None:
        """Only the standardized draw is shared, so that another rate or spread still shows."""
        assert self._watch and self.session
        name, shift, scale = schema.name.removeprefix("aten."), 0.0, 1.0
        if name.startswith("bernoulli") and isinstance(arguments.get("p"), float):
            kind = f"mask {arguments['p']:.6g}"
        elif name in _NORMAL:
            kind, shift, scale = "normal", arguments.get("mean", 0.0), arguments.get("std", 1.0)
        elif name in _UNIFORM:
            shift = arguments.get("from", 0.0)
            kind, scale = "uniform", arguments.get("to", 1.0) - shift
        else:
            is_choice = name.startswith(("bernoulli", "randint", "random_", "randperm", "multinomial"))
            self._watch.share(f"{'choice' if is_choice else 'other'} {name}", np.zeros(0), False)
            return
        shadows, is_backward = self.session.calls.shadows, torch._C._current_autograd_node() is not None
        real = [torch.as_tensor(each, dtype=torch.float64, device=result.device) for each in (shift, scale)]
        own = result != 0 if kind.startswith("mask") else ((result.double() - real[0]) / real[1]).nan_to_num(0, 0, 0)
        shared = self._watch.share(kind, to_array(own), is_backward)
        if shared is not None or torch.is_tensor(shift) or torch.is_tensor(scale):
            noise = own if shared is None else tensor_of(shared).to(result.device)
            shift, scale = (shadows.of(each) if torch.is_tensor(each) else each for each in (shift, scale))
            exact = shift + scale * noise.double()
            if shared is not None:
                result.copy_(exact)
            if result.is_floating_point():
                shadows.give(result, exact)
