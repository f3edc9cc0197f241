"""A user's PyTorch model, or a function of tensors."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from harness.adapter import HostArray
from harness.adapter.models import (
    ROOT,
    Given,
    Layer,
    Model,
    Observer,
    Optimizer,
    Tensor,
    Watch,
    Weight,
    attributes_restored,
)
from harness.errors import InputError
from parity_recorder.closures import closed_over
from parity_recorder.torch.tensors import dtype_of, unreadable

from .user_dropout import WithoutDropout
from .user_layers import describe, direct_tensors, own_modules, own_tensors, switch_off_dropout, visible
from .user_optimizer import TorchOptimizer
from .user_run import TorchRun, array_of, filled_like


class TorchModel(Model):
    framework, has_shadow = "torch", True

    def __init__(self, model: Any, training: bool | None) -> None:
        self.version, self._call, self._training = str(torch.__version__), model, training
        owner = model if isinstance(model, nn.Module) else getattr(model, "__self__", None)
        self.root = owner if isinstance(owner, nn.Module) else nn.Module()
        if any(nn.parameter.is_lazy(each) for each in self.root.parameters()):
            raise InputError("a lazy module has no weights yet; run it once first")
        self._modules = own_modules(self.root)
        roots: list[Any] = [self.root] if self.root is owner else closed_over(model, nn.Module)
        self.owners = {
            path: module
            for number, root in enumerate(roots)
            for path, module in root.named_modules(prefix="" if root is owner else f"<{number}>")
        }
        self.is_compiled = hasattr(model, "_torchdynamo_orig_callable") or any(map(_is_compiled, self.root.modules()))
        self.has_inference_path = any(getattr(each, "use_nested_tensor", False) for each in self.root.modules())
        self.tensors: dict[str, Any] = {}
        self._holders: dict[str, tuple[Any, str]] = {}
        state = self.root.state_dict(keep_vars=True)
        self._stored = {id(tensor) for tensor in state.values()}
        self._weights: dict[int, Weight] = {}
        with self._in_mode():
            self.layers = [describe(path, module, self._adopt(path, module)) for path, module in self._modules.items()]
        self._others: dict[str, Tensor] = {}
        self.other_buffers = dict(self._other_buffers())
        if self.root is not owner:
            self.layers = [Layer("", getattr(model, "__name__", type(model).__name__), "")]
        self.checkpoint = {
            visible(key): self._weights[id(tensor)].name for key, tensor in state.items() if id(tensor) in self._weights
        }
        self.device = next((tensor.device.type for tensor in self.tensors.values()), "cpu")

    def _adopt(self, path: str, module: Any) -> dict[str, Weight]:
        weights = {}
        for attribute, tensor in own_tensors(module).items():
            if id(tensor) not in self._weights:
                name = f"{path}.{attribute}".lstrip(".")
                is_buffer = not (isinstance(tensor, nn.Parameter) or tensor.requires_grad)
                self.tensors[name] = tensor
                if attribute in direct_tensors(module):
                    self._holders[name] = (module, attribute)
                is_stored, dtype = id(tensor) in self._stored, dtype_of(tensor)
                self._weights[id(tensor)] = Weight(
                    name, tuple(tensor.shape), tensor.requires_grad, is_buffer, is_stored, dtype
                )
            weights[attribute] = self._weights[id(tensor)]
        return weights

    def _other_buffers(self) -> Iterator[tuple[str, Weight]]:
        seen = set(self._weights)
        for path, module in self.owners.items():
            for attribute, tensor in direct_tensors(module).items():
                is_weight = tensor.requires_grad or (isinstance(tensor, nn.Parameter) and tensor.is_floating_point())
                if (
                    id(tensor) not in seen
                    and not is_weight
                    and not nn.parameter.is_lazy(tensor)
                    and not unreadable(tensor)
                ):
                    seen.add(id(tensor))
                    name, is_stored = visible(f"{path}.{attribute}".lstrip(".")), id(tensor) in self._stored
                    self._others[name], self._holders[name] = tensor, (module, attribute)
                    yield name, Weight(name, tuple(tensor.shape), False, True, is_stored, dtype_of(tensor))

    def read(self, name: str) -> HostArray:
        return array_of(self.tensors[name] if name in self.tensors else self._others[name])

    def held(self, name: str) -> Tensor:
        """A forward pass may rebind a weight instead of writing to it."""
        return getattr(*self._holders[name], None) if name in self._holders else self.tensors[name]

    @contextmanager
    def _in_mode(self) -> Iterator[None]:
        with attributes_restored(self.owners.values()), ExitStack() as stack:
            for module in self.root.modules():
                if isinstance(module, torch.jit.ScriptModule):
                    stack.callback(setattr, module, "training", module.training)
            if self._training is not None:
                with suppress(NotImplementedError):  # An exported program's mode is fixed.
                    self.root.train(self._training)
            yield

    def filled(self, weights: Mapping[str, HostArray]) -> dict[str, Tensor]:
        """New tensors like the model's own, with these values where there are any."""
        return {name: filled_like(tensor, weights.get(name)) for name, tensor in self.tensors.items()}

    @contextmanager
    def holding(self, data: Mapping[str, Tensor], others: Mapping[str, HostArray] | None = None) -> Iterator[None]:
        """The model's own tensors, with their hooks, in other memory. The user's memory is never written."""
        pairs = [(self.tensors[name], each) for name, each in data.items()]
        pairs += [(each, filled_like(each, (others or {}).get(name))) for name, each in self._others.items()]
        saved = [(tensor, tensor.data, tensor.grad if tensor.is_leaf else None) for tensor, _ in pairs]
        try:
            for tensor, values in pairs:
                tensor.data, tensor.grad = values, None
            with self._in_mode():
                yield
        finally:
            for tensor, values, gradient in saved:
                tensor.grad = None
                tensor.data, tensor.grad = values, gradient

    @contextmanager
    def running(
        self,
        weights: Mapping[str, HostArray],
        seed: int,
        *,
        with_gradients: bool = True,
        watch: Watch | None = None,
        in_float64: bool = False,
        observer: Observer | None = None,
    ) -> Iterator[TorchRun]:
        with ExitStack() as stack:
            stack.enter_context(self.holding(self.filled(weights), weights))
            _seed(stack, seed)
            stack.enter_context(torch.set_grad_enabled(with_gradients))
            for module in self.root.modules():
                if getattr(module, "use_nested_tensor", False):
                    module.use_nested_tensor = False
            if watch or observer:
                stack.enter_context(_eagerly(self.is_compiled))
            elif self.is_compiled:
                # Inductor has a generator of its own, whose masks the eager form cannot draw.
                from torch._inductor import config

                stack.enter_context(config.patch(fallback_random=True))
            if observer:
                self._observe(stack, observer)
            run = TorchRun(self._call, self.held, self.tensors, watch)
            if run.session:
                for path, module in self._modules.items():
                    run.session.calls.sites.name(module, path or ROOT)
                stack.enter_context(run.session)
            yield run

    def _observe(self, stack: ExitStack, observer: Observer) -> None:
        for layer, module in zip(self.layers, self._modules.values(), strict=True):
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(partial(_enter, observer, layer)))
                stack.enter_context(module.register_forward_hook(partial(_leave, observer, layer)))
            if observer.takes_dropout:
                switch_off_dropout(module)
        if observer.takes_dropout:
            stack.enter_context(WithoutDropout(observer))

    def describe_loss(self, loss: Any) -> Layer:
        is_layer = isinstance(loss, nn.Module)
        return describe("loss", loss, {}) if is_layer else Layer("loss", getattr(loss, "__name__", "loss"), "")

    def optimizer(self, given: Any, weights: Mapping[str, HostArray]) -> Optimizer:
        return TorchOptimizer(given, self.root, self.tensors, self.filled(weights), self.holding)

    @classmethod
    def is_tensor(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    @classmethod
    def given(cls, tensor: Tensor) -> Given:
        return Given(array_of(tensor), dtype_of(tensor), tensor.requires_grad, tensor)


def _is_compiled(module: Any) -> bool:
    is_wrapper = "_orig_mod" in dict(module.named_children())
    is_patched = hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")
    return is_wrapper or is_patched or getattr(module, "_compiled_call_impl", None) is not None


@contextmanager
def _eagerly(is_compiled: bool) -> Iterator[None]:
    """A compiled function may hide in a model's code. Where nothing is compiled, the compiler is not imported."""
    with ExitStack() as stack:
        if is_compiled or "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _seed(stack: ExitStack, seed: int) -> None:
    generators = [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]
    for generator in generators:
        stack.callback(generator.set_state, generator.get_state())
        generator.manual_seed(seed)


def _enter(observer: Observer, layer: Layer, module: Any, args: Any) -> None:
    observer.enter(layer)


def _leave(observer: Observer, layer: Layer, module: Any, args: Any, output: Any) -> Any:
    return observer.leave(layer, output)
