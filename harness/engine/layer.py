"""Layers. One definition serves dygraph and static mode."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from harness.errors import InputError, unknown_name
from harness.ops import OPS, Op, Spec
from harness.support.pytree import children

from .checks import define
from .mode import BUILDER, next_seed
from .place import Place
from .static.builder import current_builder
from .tensor import Buffer, Parameter, Weight, apply


class Layer:
    """Subclasses define `forward`. Layers and weights are found in attributes, lists and dicts."""

    training = True

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if BUILDER.get() is None:
            return self.forward(*inputs, **keywords)
        return current_builder().call(self.forward, self.named_weights, inputs, keywords)

    def members(self) -> Iterator[tuple[str, "Layer | Weight"]]:
        """The layers and weights directly inside this one."""
        waiting = list(vars(self).items())[::-1]
        while waiting:
            name, value = waiting.pop()
            if isinstance(value, Layer | Weight):
                yield name, value
            elif isinstance(value, list | tuple | dict):
                waiting += [(f"{name}.{key}", item) for key, item in children(value).items()][::-1]

    def walk(self) -> Iterator[tuple[str, "Layer | Weight"]]:
        """This layer and all that it holds, by dotted path. What is shared comes once."""
        seen: set[int] = set()
        waiting: list[tuple[str, Layer | Weight]] = [("", self)]
        while waiting:
            path, member = waiting.pop()
            if id(member) not in seen:
                seen.add(id(member))
                yield path, member
                if isinstance(member, Layer):
                    inner = [(".".join(filter(None, (path, name))), each) for name, each in member.members()]
                    waiting += inner[::-1]

    def named_weights(self) -> dict[str, Weight]:
        """Every parameter and buffer, by its own name if it has one, else by its path."""
        named: dict[str, Weight] = {}
        for path, member in self.walk():
            if isinstance(member, Weight) and named.setdefault(member.name or path, member) is not member:
                raise InputError(f"two weights are named {member.name or path!r}")
        return named

    def parameters(self) -> list[Parameter]:
        return [member for _, member in self.walk() if isinstance(member, Parameter)]

    def train(self, training: bool = True) -> Self:
        self.training = training
        for _, member in self.members():
            if isinstance(member, Layer):
                member.train(training)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Stop the parameters from getting gradients. A program that is already built does not change."""
        for parameter in self.parameters():
            parameter.requires_grad = not frozen
        return self

    def to(self, place: str | Place) -> Self:
        """Move the weights. Do it before an optimizer's first step."""
        for weight in self.named_weights().values():
            weight.data = Place.parse(place).put(weight.data)
        return self


class OpLayer(Layer):
    """Any op, with the weights that it needs for inputs like `inputs`. Each weight is an attribute.

    The weights have the dtype of the float inputs, or `precision` if there is none.
    """

    def __init__(self, op: Op | str, /, *inputs: Spec, precision: str = "float32", **arguments: Any) -> None:
        self.op = op if isinstance(op, Op) else define("op", OPS, op, arguments)
        if not inputs and type(self.op).slots is not Op.slots:
            raise InputError(f"{self.op.name} has weights, so its layer needs the Spec of each input")
        slots = self.op.slots(*inputs)
        self._slots = tuple(slots)
        dtype = next((spec.dtype for spec in inputs if spec.is_float), precision)
        for name, slot in slots.items():
            if slot.usual is None:
                values = np.random.default_rng(next_seed()).uniform(*slot.uniform, slot.shape).astype(dtype)
            else:
                values = np.full(slot.shape, slot.usual, dtype)
            setattr(self, name, Buffer(values) if slot.is_buffer else Parameter(values))

    def forward(self, *inputs: Any) -> Any:
        attributes = self.__dict__
        return apply(self.op, inputs, {name: attributes[name] for name in self._slots}, self.training)


class Sequential(Layer):
    """Layers in a row, each given alone (and named by its position), as `(name, layer)` or by keyword."""

    def __init__(self, *layers: Layer | tuple[str, Layer], **named: Layer) -> None:
        pairs = [each if isinstance(each, tuple) else (str(position), each) for position, each in enumerate(layers)]
        self._layers: Mapping[str, Layer] = dict([*pairs, *named.items()])
        if len(self._layers) < len(layers) + len(named):
            raise InputError("two layers of a Sequential have the same name")
        for name, layer in self._layers.items():
            if not isinstance(layer, Layer):
                raise InputError(f"{name!r} in a Sequential is {layer!r}, which is not a Layer")

    def members(self) -> Iterator[tuple[str, Layer | Weight]]:
        yield from self._layers.items()
        yield from (member for member in super().members() if not member[0].startswith("_layers."))

    def forward(self, x: Any) -> Any:
        for layer in self._layers.values():
            x = layer(x)
        return x

    def __getitem__(self, key: int | str) -> Any:
        if isinstance(key, int):
            return list(self._layers.values())[key]
        if key not in self._layers:
            raise KeyError(unknown_name("layer", key, self._layers))
        return self._layers[key]

    def __len__(self) -> int:
        return len(self._layers)
