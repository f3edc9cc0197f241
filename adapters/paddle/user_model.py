"""A user's Paddle model, or a function of tensors."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import paddle
from paddle import nn
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction
from paddle.nn import functional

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
    describe_dropout,
)
from parity_recorder.closures import closed_over
from parity_recorder.paddle import Recorder
from parity_recorder.paddle.layers import STATISTICS
from parity_recorder.paddle.reruns import RandomState
from parity_recorder.paddle.sites import Sites
from parity_recorder.paddle.tensors import dtype_of

from .user_layers import allow_backward, describe, own_buffers, own_tensors, switch_off_dropout
from .user_optimizer import PaddleOptimizer
from .user_run import PaddleRun, array_of, saved_gradient, set_gradient, tensor_of
from .user_watching import Watching


class PaddleModel(Model):
    framework, has_shadow = "paddle", False

    def __init__(self, model: Any, training: bool | None) -> None:
        self.version, self._call, self._training = paddle.__version__, model, training
        owner = model if isinstance(model, nn.Layer) else getattr(model, "__self__", None)
        self.root = owner if isinstance(owner, nn.Layer) else nn.Layer()
        self._layers = dict(self.root.named_sublayers(include_self=True))
        roots: list[Any] = [self.root] if self.root is owner else closed_over(model, nn.Layer)
        self.owners = {
            path: layer
            for number, root in enumerate(roots)
            for path, layer in root.named_sublayers("" if root is owner else f"<{number}>", include_self=True)
        }
        self._leaves = weakref.WeakValueDictionary[int, Tensor]()
        """The tensors that need a gradient, and that a watched pass has read."""
        calls = [model, *(layer.forward for layer in self._layers.values())]
        self.is_compiled = any(isinstance(call, StaticFunction) for call in calls)
        self.tensors: dict[str, Tensor] = {}
        self._holders: dict[str, tuple[Any, str]] = {}
        state = self.root.state_dict()
        self._stored = {id(tensor) for tensor in state.values()}
        self._weights: dict[int, Weight] = {}
        with self._in_mode():
            self.layers = [describe(path, layer, self._adopt(path, layer)) for path, layer in self._layers.items()]
        self._others: dict[str, Tensor] = {}
        self.other_buffers = dict(self._other_buffers())
        if self.root is not owner:
            self.layers = [Layer("", getattr(model, "__name__", type(model).__name__), "")]
        self.checkpoint = {
            key: self._weights[id(tensor)].name for key, tensor in state.items() if id(tensor) in self._weights
        }
        self.device = "cuda" if any(each.place.is_gpu_place() for each in self.tensors.values()) else "cpu"

    def _adopt(self, path: str, layer: Any) -> dict[str, Weight]:
        weights = {}
        for attribute, tensor in own_tensors(layer).items():
            is_buffer = attribute in layer._buffers or attribute in STATISTICS
            if is_buffer and not tensor.is_leaf:
                continue  # A result kept from the last call, such as a normalised weight.
            if id(tensor) not in self._weights:
                name = f"{path}.{attribute}".lstrip(".")
                self.tensors[name], self._holders[name] = tensor, (layer, attribute)
                trainable = not (is_buffer or tensor.stop_gradient)
                self._weights[id(tensor)] = Weight(
                    name, tuple(tensor.shape), trainable, is_buffer, id(tensor) in self._stored, dtype_of(tensor)
                )
            weights[attribute] = self._weights[id(tensor)]
        return weights

    def _other_buffers(self) -> Iterator[tuple[str, Weight]]:
        seen = set(self._weights)
        for path, layer in self.owners.items():
            for attribute, tensor in own_buffers(layer).items():
                if id(tensor) not in seen and tensor.is_leaf:
                    seen.add(id(tensor))
                    name, is_stored = f"{path}.{attribute}".lstrip("."), id(tensor) in self._stored
                    self._others[name], self._holders[name] = tensor, (layer, attribute)
                    dtype = str(tensor.dtype).removeprefix("paddle.")
                    yield name, Weight(name, tuple(tensor.shape), False, True, is_stored, dtype)

    def read(self, name: str) -> HostArray:
        return array_of(self.tensors[name] if name in self.tensors else self._others[name])

    def held(self, name: str) -> Tensor:
        """A forward pass may rebind a weight instead of writing to it."""
        return getattr(*self._holders[name], None)

    @contextmanager
    def _in_mode(self) -> Iterator[None]:
        tracer = paddle.base.framework._dygraph_tracer()
        with attributes_restored([self.root, *self.owners.values()]), ExitStack() as stack:
            # Setting a layer's mode sets that of the whole process too.
            if hasattr(tracer, "_train_mode"):
                stack.callback(setattr, tracer, "_train_mode", tracer._train_mode)
            if self._training is not None:
                (self.root.train if self._training else self.root.eval)()
            yield

    def filled(self, weights: Mapping[str, HostArray], in_float64: bool) -> dict[str, Tensor]:
        """New tensors like the model's own, with these values where there are any."""
        return {
            name: tensor_of(
                weights[name] if name in weights else array_of(each),
                "float64" if in_float64 else each.dtype,
                each.place,
            )
            for name, each in self.tensors.items()
        }

    @contextmanager
    def holding(
        self, data: Mapping[str, Tensor], in_float64: bool, others: Mapping[str, HostArray] | None = None
    ) -> Iterator[None]:
        """The model's own tensors, with their hooks, in other memory. The user's memory is never written."""
        pairs = [(self.tensors[name], each) for name, each in data.items()]
        for name, each in self._others.items():
            given = (others or {}).get(name)
            pairs.append((each, each.detach().clone() if given is None else tensor_of(given, each.dtype, each.place)))
        with ExitStack() as stack:
            for tensor, values in pairs:
                saved = paddle.base.core.DenseTensor()
                saved._share_data_with(tensor.value().get_tensor())
                stack.callback(_hold, tensor, saved, saved_gradient(tensor))
                _hold(tensor, values.value().get_tensor(), None)
            stack.enter_context(self._in_mode())
            if in_float64:
                stack.callback(paddle.set_default_dtype, paddle.get_default_dtype())
                paddle.set_default_dtype("float64")
                for layer in self._layers.values():
                    layer._dtype = "float64"
            yield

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
    ) -> Iterator[PaddleRun]:
        with ExitStack() as stack:
            stack.enter_context(self.holding(self.filled(weights, in_float64), in_float64, weights))
            stack.enter_context(RandomState().again())
            paddle.seed(seed)
            stack.enter_context(paddle.set_grad_enabled(with_gradients))
            for layer in self._layers.values() if with_gradients else ():
                allow_backward(layer)
            if watch or observer:
                stack.callback(paddle.jit.enable_to_static, ProgramTranslator().enable_to_static)
                paddle.jit.enable_to_static(False)
            if observer:
                self._observe(stack, observer)
            watching, sites = None, Sites()
            if watch and watch.judge and not in_float64:
                sites = stack.enter_context(Recorder(watch.judge, watch.orders)).calls.sites
            elif watch:
                watching = Watching(watch, in_float64, observer, self.tensors, sites, self._leaves)
                stack.enter_context(watching.attached())
            for path, layer in self._layers.items():
                sites.name(layer, path or ROOT)
            yield PaddleRun(self._call, self.held, self.tensors, self._leaves, in_float64, watching)

    def _observe(self, stack: ExitStack, observer: Observer) -> None:
        for described, layer in zip(self.layers, self._layers.values(), strict=True):
            stack.callback(layer.register_forward_pre_hook(partial(_enter, observer, described)).remove)
            stack.callback(layer.register_forward_post_hook(partial(_leave, observer, described)).remove)
            if observer.takes_dropout:
                switch_off_dropout(layer)
        # Older releases lack `dropout1d`.
        for name in ("dropout1d", "dropout2d", "dropout3d") if observer.takes_dropout else ():
            stack.enter_context(patch.object(functional, name, partial(_skip_channels, observer), create=True))

    def describe_loss(self, loss: Any) -> Layer:
        is_layer = isinstance(loss, nn.Layer)
        return describe("loss", loss, {}) if is_layer else Layer("loss", getattr(loss, "__name__", "loss"), "")

    def optimizer(self, given: Any, weights: Mapping[str, HostArray]) -> Optimizer:
        data = {in_float64: self.filled(weights, in_float64) for in_float64 in (False, True)}
        return PaddleOptimizer(given, self.root, self.tensors, data, self.holding)

    @classmethod
    def is_tensor(cls, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    @classmethod
    def given(cls, tensor: Tensor) -> Given:
        return Given(array_of(tensor), dtype_of(tensor), not tensor.stop_gradient, tensor)


def _hold(tensor: Tensor, memory: Any, gradient: Tensor) -> None:
    set_gradient(tensor, None)
    tensor.value().get_tensor()._share_data_with(memory)
    set_gradient(tensor, gradient)


def _skip_channels(
    observer: Observer, x: Tensor, p: float = 0.5, training: bool = True, *rest: Any, **more: Any
) -> Any:
    is_last = bool({"NHWC", "NDHWC"} & {*rest, more.get("data_format")})
    for description in describe_dropout(float(p), training, "channel"):
        x = (observer.dropout(description, None), x)[1] if is_last else observer.dropout(description, x)
    return x


def _enter(observer: Observer, described: Layer, layer: Any, args: Any) -> None:
    observer.enter(described)


def _leave(observer: Observer, described: Layer, layer: Any, args: Any, output: Any) -> Any:
    return observer.leave(described, output)
