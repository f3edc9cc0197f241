"""A user's Paddle model."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import paddle
from paddle import _C_ops, nn
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction
from paddle.nn import functional

from harness.adapter import HostArray
from harness.adapter.models import Chance, Layer, Model, Observer, Optimizer, Settings, Tensor, Weight, describe_dropout
from harness.errors import InputError

from .user_functions import replacements
from .user_layers import STATISTICS, describe, dropout_kind, own_tensors, update_settings

_DRAWS = {"randn": "normal", "randn_like": "normal", "standard_normal": "normal"}
_DRAWS |= {"rand": "uniform", "rand_like": "uniform"}


@contextmanager
def _on_cpu() -> Iterator[None]:
    """A GPU build makes new tensors on the GPU, and one such operand takes a whole op there, with TF32 on."""
    before = paddle.get_device()
    paddle.set_device("cpu")
    try:
        yield
    finally:
        paddle.set_device(before)


class PaddleModel(Model):
    framework = "paddle"

    def __init__(self, model: Any, dtype: str, training: bool | None) -> None:
        if not isinstance(model, nn.Layer):
            raise InputError(f"expected a paddle.nn.Layer, but got {type(model).__name__}")
        self.version, self.dtype = paddle.__version__, dtype
        self._memo: dict[int, Any] = {}
        self._root = _copied(model, dtype, self._memo)
        if training is not None:
            (self._root.train if training else self._root.eval)()
        self._layers = dict(self._root.named_sublayers(include_self=True))
        self.is_compiled = any(isinstance(layer.forward, StaticFunction) for layer in self._layers.values())
        self._holders: dict[str, tuple[Any, str]] = {}
        self._sparse: set[str] = set()
        state = self._root.state_dict()
        self._stored = {id(tensor) for tensor in state.values()}
        self._weights: dict[int, Weight] = {}
        self.layers = [describe(path, layer, self._adopt(path, layer)) for path, layer in self._layers.items()]
        self.checkpoint = {
            key: self._weights[id(tensor)].name for key, tensor in state.items() if id(tensor) in self._weights
        }

    def _adopt(self, path: str, layer: Any) -> dict[str, Weight]:
        weights = {}
        for attribute, tensor in own_tensors(layer).items():
            is_buffer = attribute in layer._buffers or attribute in STATISTICS
            if is_buffer and not tensor.is_leaf:
                continue  # A result kept from the last call, such as a normalised weight.
            if id(tensor) not in self._weights:
                name = f"{path}.{attribute}".lstrip(".")
                self._holders[name] = (layer, attribute)
                trainable = not (is_buffer or tensor.stop_gradient)
                self._weights[id(tensor)] = Weight(
                    name, tuple(tensor.shape), trainable, is_buffer, id(tensor) in self._stored
                )
            weights[attribute] = self._weights[id(tensor)]
        return weights

    def _held(self, name: str) -> Tensor:
        return getattr(*self._holders[name])

    def read(self, name: str) -> HostArray:
        return self.array(self._held(name))

    def write(self, name: str, value: HostArray) -> None:
        if tuple(self._held(name).shape) == value.shape and self._held(name).is_leaf:
            self.overwrite(self._held(name), value)
        else:
            setattr(*self._holders[name], self.tensor(value))

    def gradient(self, name: str) -> HostArray | None:
        tensor = self._held(name)
        gradient = tensor.grad if tensor.is_leaf else None
        if gradient is None:
            return None
        if gradient.is_selected_rows():
            self._sparse.add(name)
            dense = np.zeros(tensor.shape, self.dtype)
            np.add.at(dense, gradient.rows(), gradient.numpy())
            return dense
        return self.array(gradient)

    @_on_cpu()
    def set_gradients(self, gradients: Mapping[str, HostArray]) -> None:
        for parameter in self._root.parameters():
            parameter.clear_gradient(False)
        for name, gradient in gradients.items():
            tensor = self._held(name)
            if name in self._sparse:
                # Only a lookup can make a sparse gradient, and optimizers treat those otherwise.
                rows = np.flatnonzero(gradient.any(axis=1)) if gradient.any() else np.zeros(1, int)
                with paddle.enable_grad():
                    looked_up = functional.embedding(self.tensor(rows), tensor, sparse=True)
                    (looked_up * self.tensor(gradient[rows])).sum().backward()
            else:
                tensor.grad = self.tensor(gradient)

    @contextmanager
    def running(self, chance: Chance | None, observer: Observer | None) -> Iterator[Any]:
        with ExitStack() as stack, _on_cpu():
            stack.callback(paddle.set_default_dtype, paddle.get_default_dtype())
            paddle.set_default_dtype(self.dtype)
            stack.enter_context(paddle.enable_grad())
            if chance is not None:
                for owner, name, replacement in self._redirections(chance):
                    # Older releases lack some, such as `dropout1d`.
                    if original := getattr(owner, name, None):
                        stack.enter_context(patch.object(owner, name, partial(replacement, original)))
            if observer is not None:
                self._observe(stack, observer)
            yield self._root

    def _redirections(self, chance: Chance) -> list[tuple[Any, str, Callable[..., Any]]]:
        """Hand random functions to `chance`, and keep a float64 model from making float32 tensors."""

        def skip(rate: float, training: bool, kind: str, x: Tensor) -> Tensor:
            for description in describe_dropout(float(rate), training, kind):
                x = chance.dropout(description, x)
            return x

        def dropout(original: Any, x: Any, seed: Any, p: Any, is_test: bool, mode: str, *rest: Any) -> Any:
            x = skip(p, not is_test, dropout_kind(mode), x)
            return original(x, seed, p if is_test else 0.0, is_test, mode, *rest)

        def channels(original: Any, x: Any, p: float = 0.5, training: bool = True, *rest: Any, **more: Any) -> Any:
            if not {"NHWC", "NDHWC"} & {*rest, more.get("data_format")}:
                return skip(p, training, "channel", x)
            skip(p, training, "channel", None)
            return x

        def widened(original: Any, *args: Any, **kwargs: Any) -> Any:
            dtype = getattr(paddle, self.dtype)
            args = tuple(dtype if _is_float32(value) else value for value in args)
            return original(*args, **{key: dtype if _is_float32(value) else value for key, value in kwargs.items()})

        def drawn(distribution: str, original: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self.is_tensor(result):
                return result
            return self.tensor(chance.draw(distribution, tuple(result.shape)))

        def normal(original: Any, mean: Any = 0.0, std: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
            return mean + std * drawn("normal", original, mean, std, *args, **kwargs)

        return [
            (paddle, "normal", normal),
            *((_C_ops, name, dropout) for name in ("dropout", "dropout_")),
            *((functional, name, channels) for name in ("dropout1d", "dropout2d", "dropout3d")),
            *((_C_ops, name, widened) for name in ("cast", "full", "full_like", "arange", "linspace", "eye")),
            (paddle, "to_tensor", widened),
            *((paddle, name, partial(drawn, distribution)) for name, distribution in _DRAWS.items()),
        ]

    def _observe(self, stack: ExitStack, observer: Observer) -> None:
        for owner, name, watched in replacements(self, observer) if observer.watches_functions else ():
            stack.enter_context(patch.object(owner, name, watched))
        stack.callback(paddle.jit.enable_to_static, ProgramTranslator().enable_to_static)
        paddle.jit.enable_to_static(False)
        for described, layer in zip(self.layers, self._layers.values(), strict=True):
            enter, leave = partial(_enter, observer, described), partial(_leave, observer, described)
            stack.callback(layer.register_forward_pre_hook(enter, with_kwargs=True).remove)
            stack.callback(layer.register_forward_post_hook(leave).remove)

    def adopt_loss(self, loss: Any) -> tuple[Callable[..., Any], Layer]:
        if not isinstance(loss, nn.Layer):
            return loss, Layer("loss", getattr(loss, "__name__", "loss"), "")
        loss = _copied(loss, self.dtype, {})
        return loss, describe("loss", loss, {})

    @_on_cpu()
    def optimizer(self, given: Any) -> Optimizer:
        made = given(self._root) if callable(given) else copy.deepcopy(given, dict(self._memo))
        optimizer, *schedulers = made if isinstance(made, tuple | list) else (made,)
        if not isinstance(optimizer, paddle.optimizer.Optimizer):
            raise InputError(f"expected a Paddle optimizer, but got {type(optimizer).__name__}")
        if not callable(given):
            if optimizer._accumulators:
                raise InputError("the Paddle optimizer has already stepped; give a function that makes a new one")
            optimizer._dtype = getattr(paddle, self.dtype)
        return _Optimizer(optimizer, schedulers, {name: self._held(name) for name in self._holders})

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    @_on_cpu()
    def tensor(self, value: HostArray, needs_gradient: bool = False) -> Tensor:
        tensor = paddle.to_tensor(np.array(value, self.dtype if value.dtype.kind == "f" else None, order="C"))
        tensor.stop_gradient = not needs_gradient
        # A clone, since a model may change its input in place, which a leaf forbids.
        return tensor.clone() if needs_gradient else tensor

    def array(self, tensor: Tensor) -> HostArray:
        if tensor.dtype in (paddle.bfloat16, paddle.float16):
            tensor = tensor.detach().astype(self.dtype)
        values: HostArray = np.asarray(tensor.numpy(), order="C")
        return values

    def needs_gradient(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    @_on_cpu()
    def overwrite(self, tensor: Tensor, value: HostArray) -> None:
        if tensor.is_contiguous():
            tensor.set_value(np.asarray(value, str(tensor.dtype).removeprefix("paddle."), order="C"))


def _is_float32(value: object) -> bool:
    return value == "float32" if isinstance(value, str) else isinstance(value, paddle.dtype) and value == paddle.float32


def _enter(observer: Observer, described: Layer, layer: Any, args: Any, kwargs: Any) -> Any:
    return observer.enter(described, (args, kwargs))


def _leave(observer: Observer, described: Layer, layer: Any, args: Any, output: Any) -> Any:
    return observer.leave(described, output)


@_on_cpu()
def _copied(model: Any, dtype: str, memo: dict[int, Any]) -> Any:
    duplicate = copy.deepcopy(model, memo)
    for original, parameter in zip(model.parameters(), duplicate.parameters(), strict=True):
        # A copy is renamed and unfrozen, and optimizers choose by name what to decay.
        parameter.name, parameter.stop_gradient = original.name, original.stop_gradient
    for layer in duplicate.sublayers(include_self=True):
        for tensor in (*layer._parameters.values(), *layer._buffers.values(), *vars(layer).values()):
            if isinstance(tensor, paddle.Tensor) and tensor._is_initialized() and tensor.is_dense():
                layer._transform(tensor, paddle.CPUPlace(), None, True)
        for tensor in own_tensors(layer).values():
            layer._transform(tensor, None, dtype, True)
        layer._dtype = dtype
    return duplicate


class _Optimizer(Optimizer):
    def __init__(self, optimizer: Any, schedulers: list[Any], tensors: Mapping[str, Any]) -> None:
        self.title = type(optimizer).__name__
        self._optimizer, self._schedulers, self._tensors = optimizer, schedulers, tensors
        groups = optimizer._param_groups
        if not isinstance(groups[0], dict):
            groups = [{"params": groups}]
        self._groups = {id(tensor): group for group in groups for tensor in group["params"]}

    def settings(self, name: str) -> Settings | None:
        tensor = self._tensors[name]
        group = self._groups.get(id(tensor))
        return None if group is None else update_settings(self._optimizer, tensor, group)

    @_on_cpu()
    def step(self) -> None:
        for stepped in (self._optimizer, *self._schedulers):
            stepped.step()
