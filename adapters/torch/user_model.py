"""A user's PyTorch model."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from harness.adapter import HostArray
from harness.adapter.models import (
    Chance,
    Layer,
    Model,
    Observer,
    Optimizer,
    Settings,
    Tensor,
    Weight,
    describe_dropout,
    plain_settings,
)
from harness.errors import InputError

from .user_layers import DROPOUT_KINDS, describe, dropout_attribute, own_modules, own_tensors, visible

_DRAWS = {"randn": "normal", "randn_like": "normal", "rand": "uniform", "rand_like": "uniform"}
_SCALED_DRAWS = {"normal": ("mean", "std"), "normal_": ("mean", "std"), "uniform_": ("from", "to")}


class TorchModel(Model):
    framework = "torch"

    def __init__(self, model: Any, dtype: str, training: bool | None) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"expected a torch.nn.Module, but got {type(model).__name__}")
        self.version, self.dtype = str(torch.__version__), dtype
        self._float = getattr(torch, dtype)
        self._memo = _detached_results(model)
        self._root = copy.deepcopy(model, self._memo)
        for buffer in self._root.buffers():
            buffer.data = buffer.data.cpu()  # Ids and masks too, which are no weights.
        if training is not None:
            with suppress(NotImplementedError):  # An exported program's mode is fixed.
                self._root.train(training)
        self.is_compiled = _restore_compilation(model, self._root)
        self._modules = own_modules(self._root)
        self._tensors: dict[str, Any] = {}
        self._holders: dict[str, tuple[Any, str]] = {}
        state = self._root.state_dict(keep_vars=True)
        self._stored = {id(tensor) for tensor in state.values()}
        self._weights: dict[int, Weight] = {}
        self.layers = [describe(path, module, self._adopt(path, module)) for path, module in self._modules.items()]
        self.checkpoint = {
            visible(key): self._weights[id(tensor)].name for key, tensor in state.items() if id(tensor) in self._weights
        }

    def _adopt(self, path: str, module: Any) -> dict[str, Weight]:
        weights = {}
        for attribute, tensor in own_tensors(module).items():
            if id(tensor) not in self._weights:
                name = f"{path}.{attribute}".lstrip(".")
                is_buffer = not (isinstance(tensor, nn.Parameter) or tensor.requires_grad)
                if not tensor.is_leaf:
                    tensor.detach_().requires_grad_()  # A copied script module's weights are clones.
                tensor.data = tensor.data.to("cpu", self._float).contiguous()
                self._tensors[name] = tensor
                if is_buffer and getattr(module, attribute, None) is tensor:
                    self._holders[name] = (module, attribute)
                self._weights[id(tensor)] = Weight(
                    name, tuple(tensor.shape), tensor.requires_grad, is_buffer, id(tensor) in self._stored
                )
            weights[attribute] = self._weights[id(tensor)]
        return weights

    def read(self, name: str) -> HostArray:
        # A forward pass may rebind a buffer instead of writing to it.
        return self.array(getattr(*self._holders[name]) if name in self._holders else self._tensors[name])

    def write(self, name: str, value: HostArray) -> None:
        if name in self._holders:
            setattr(*self._holders[name], self.tensor(value))
        else:
            self.overwrite(self._tensors[name], value)

    def gradient(self, name: str) -> HostArray | None:
        gradient = self._tensors[name].grad
        return None if gradient is None else self.array(gradient)

    def set_gradients(self, gradients: Mapping[str, HostArray]) -> None:
        for name, tensor in self._tensors.items():
            was_sparse = tensor.grad is not None and tensor.grad.is_sparse
            gradient = self.tensor(gradients[name]) if name in gradients else None
            tensor.grad = gradient.to_sparse(1) if was_sparse and gradient is not None else gradient

    @contextmanager
    def running(self, chance: Chance | None, observer: Observer | None) -> Iterator[Any]:
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._float)
            stack.enter_context(torch.enable_grad())
            # The fast path of attention skips hooks, and zeroes padded positions.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            if chance is not None:
                stack.enter_context(_Redirected(chance, self._float))
            if observer is not None:
                self._observe(stack, observer)
            for module in self._modules.values():
                if chance is None and (attribute := dropout_attribute(module)):
                    stack.enter_context(patch.object(module, attribute, 0.0))
                if isinstance(getattr(module, "num_batches_tracked", None), torch.Tensor):
                    # The count decides a cumulative average, and one step is run many times.
                    stack.callback(module.num_batches_tracked.fill_, int(module.num_batches_tracked))
            yield self._root

    def _observe(self, stack: ExitStack, observer: Observer) -> None:
        if self.is_compiled:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer, module in zip(self.layers, self._modules.values(), strict=True):
            if not isinstance(module, torch.jit.ScriptModule):
                enter, leave = partial(_enter, observer, layer), partial(_leave, observer, layer)
                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))

    def adopt_loss(self, loss: Any) -> tuple[Callable[..., Any], Layer]:
        if not isinstance(loss, nn.Module):
            return loss, Layer("loss", getattr(loss, "__name__", "loss"), "")
        loss = copy.deepcopy(loss).to("cpu", self._float)
        return loss, describe("loss", loss, {})

    def optimizer(self, given: Any) -> Optimizer:
        made = given(self._root) if callable(given) else copy.deepcopy(given, dict(self._memo))
        optimizer, *schedulers = made if isinstance(made, tuple | list) else (made,)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"expected a PyTorch optimizer, but got {type(optimizer).__name__}")
        if not callable(given):
            # Casts the state to the weights' dtype. A scheduler's wrapper of `step` is not copied.
            optimizer.load_state_dict(optimizer.state_dict())
        return _Optimizer(optimizer, schedulers, self._tensors)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def tensor(self, value: HostArray, needs_gradient: bool = False) -> Tensor:
        tensor = torch.from_numpy(np.array(value, self.dtype if value.dtype.kind == "f" else None, order="C"))
        # A clone, since a model may change its input in place, which a leaf forbids.
        return tensor.requires_grad_().clone() if needs_gradient else tensor

    def array(self, tensor: Tensor) -> HostArray:
        tensor = tensor.detach().to_dense()
        if tensor.dtype in (torch.bfloat16, torch.float16):
            tensor = tensor.to(self._float)
        return np.array(tensor.numpy(force=True), order="C")

    def needs_gradient(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad)

    def overwrite(self, tensor: Tensor, value: HostArray) -> None:
        if all(stride or size == 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)):
            tensor.data.copy_(torch.from_numpy(np.require(value, requirements=["C", "W"])))


def _enter(observer: Observer, layer: Layer, module: Any, args: Any, kwargs: Any) -> Any:
    return observer.enter(layer, (args, kwargs))


def _leave(observer: Observer, layer: Layer, module: Any, args: Any, output: Any) -> Any:
    return observer.leave(layer, output)


def _detached_results(model: Any) -> dict[int, Any]:
    """A memo for `deepcopy`, which refuses the computed tensors that modules keep from their last call."""
    return {
        id(value): value.detach().clone().requires_grad_()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }


def _restore_compilation(model: Any, duplicate: Any) -> bool:
    """Whether any part is compiled. A copy forgets `Module.compile`, so that is done again."""
    is_compiled = False
    for original, module in zip(model.modules(), duplicate.modules(), strict=True):
        if getattr(original, "_compiled_call_impl", None) is not None:
            module.compile()
            is_compiled = True
        is_compiled |= "_orig_mod" in dict(module.named_children())
    return is_compiled


def _backward(tensors: Any, gradient: Any = None, **options: Any) -> None:
    """`Tensor.backward` or `autograd.backward`, without handing the call to the mode that is on."""
    options.setdefault("grad_tensors", gradient)
    # `torch.overrides.redispatch_function` does this, but only from PyTorch 2.13 on.
    with patch.object(torch.autograd, "has_torch_function", return_value=False):
        torch.autograd.backward(tensors, **options)


class _Redirected(TorchFunctionMode):  # type: ignore[misc]
    """Hands random functions to `chance`, and keeps a float64 model from casting to float32."""

    def __init__(self, chance: Chance, dtype: Any) -> None:
        super().__init__()
        self._chance, self._dtype = chance, dtype

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        if name == "backward":
            # A mode is off while it handles a call, but checkpointing runs the model's code inside this one.
            with self:
                return _backward(*args, **kwargs)
        if function is torch.Tensor.float:
            return args[0].to(self._dtype)
        args = [self._dtype if value is torch.float32 else value for value in args]
        kwargs = {key: self._dtype if value is torch.float32 else value for key, value in (kwargs or {}).items()}
        if name in DROPOUT_KINDS:
            given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
            training = given.get("training", given.get("train"))
            result = self._skip(given["p"], training, DROPOUT_KINDS[name], x := given["input"])
            return x.copy_(result) if given.get("inplace") and result is not x else result
        if name in ("scaled_dot_product_attention", "multi_head_attention_forward"):
            position = 4 if name.startswith("scaled") else 10
            holder: Any = args if len(args) > position else kwargs
            key = position if holder is args else "dropout_p"
            if holder is args or key in kwargs:
                self._skip(holder[key], kwargs.get("training", True))
                holder[key] = 0.0
        result = function(*args, **kwargs)
        if name in _DRAWS:
            result.data.copy_(torch.from_numpy(self._chance.draw(_DRAWS[name], tuple(result.shape))))
        elif name in _SCALED_DRAWS:
            given = dict(zip(_SCALED_DRAWS[name], args[name.endswith("_") :], strict=False)) | kwargs
            first, second = (given.get(key, default) for key, default in zip(_SCALED_DRAWS[name], (0, 1), strict=True))
            noise = torch.from_numpy(self._chance.draw(name.rstrip("_"), tuple(result.shape))).to(result.dtype)
            result.data.copy_(first + (second - first if name == "uniform_" else second) * noise)
        return result

    def _skip(self, rate: float, training: bool, kind: str = "", tensor: Tensor = None) -> Tensor:
        for description in describe_dropout(rate, training, kind):
            tensor = self._chance.dropout(description, tensor)
        return tensor


class _Optimizer(Optimizer):
    def __init__(self, optimizer: Any, schedulers: list[Any], tensors: Mapping[str, Any]) -> None:
        self.title = type(optimizer).__name__
        self._optimizer, self._schedulers = optimizer, schedulers
        groups = {id(tensor): group for group in optimizer.param_groups for tensor in group["params"]}
        self._groups = {name: groups[id(tensor)] for name, tensor in tensors.items() if id(tensor) in groups}

    def settings(self, name: str) -> Settings | None:
        if name not in self._groups:
            return None
        settings = plain_settings(self._groups[name], ("foreach", "fused", "capturable", "initial_lr"))
        is_adamw = self.title == "Adam" and settings.get("decoupled_weight_decay")
        return settings | {"type": "adamw" if is_adamw else self.title.lower()}

    def step(self) -> None:
        for stepped in (self._optimizer, *self._schedulers):
            stepped.step()
