"""What a framework supplies for `assert_parity` and `parity import`. Names and layouts are PyTorch's.

A `Model` is registered under the entry-point group `parity_harness.frameworks`, by its framework's top-level module.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias

from harness.ops.arrays import HostArray

__all__ = [
    "Chance",
    "Layer",
    "Model",
    "Observer",
    "Optimizer",
    "Settings",
    "StandIn",
    "Tensor",
    "Weight",
    "describe_dropout",
    "plain_settings",
    "switch_off_drop_path",
]

Tensor: TypeAlias = Any
Settings: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer. Tied weights are one `Weight`, held by several layers."""

    name: str
    shape: tuple[int, ...]
    trainable: bool
    is_buffer: bool = False
    persistent: bool = True
    """Whether a checkpoint holds it."""


@dataclass(frozen=True, eq=False)
class Layer:
    path: str
    title: str
    """The name of its class."""
    op: str
    """The kind of the framework's own layer that it is or derives from; empty for a user's class."""
    settings: Settings = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    transposed: bool = False
    """Its weight is stored as [in, out]."""
    dropout: tuple[str, ...] = ()
    """The dropout that a call would apply, had it not been switched off."""


@dataclass(frozen=True)
class StandIn:
    """What to use in place of a function's result, and the gradients of its operands from that of the result."""

    output: HostArray
    backward: Callable[[HostArray], Mapping[str, HostArray]]


class Observer(Protocol):
    """Sees a model run, and may replace what its layers take and give."""

    watches_functions: bool

    def function(
        self, op: str, settings: Settings, operands: Mapping[str, HostArray], output: HostArray
    ) -> StandIn | None:
        """A call of a function that is this op of the catalogue."""

    def enter(self, layer: Layer, arguments: Any) -> Any: ...

    def leave(self, layer: Layer, output: Any) -> Any: ...


class Chance(Protocol):
    """Stands in for the framework's random functions."""

    def dropout(self, description: str, tensor: Tensor = None) -> Tensor:
        """The tensor to go on with. None stands for one that a kernel hides, or whose channels are not axis 1."""

    def draw(self, distribution: str, shape: tuple[int, ...]) -> HostArray: ...


class Optimizer(ABC):
    """A user's optimizer, and its scheduler if it has one, on a `Model`'s weights."""

    title: str

    @abstractmethod
    def settings(self, name: str) -> Settings | None:
        """How the next step treats this weight, with the rule under `type`. None if it leaves it out."""

    @abstractmethod
    def step(self) -> None: ...


class Model(ABC):
    """A private copy of a user's model, in one dtype, with the dropout of its layers switched off."""

    framework: ClassVar[str]
    """Also the adapter whose known differences apply."""
    version: str
    dtype: str
    layers: list[Layer]
    """In the order of their definition, the model itself first."""
    checkpoint: dict[str, str]
    """The name of the weight behind each key of the model's state dict."""
    is_compiled: bool

    @abstractmethod
    def __init__(self, model: Any, dtype: str, training: bool | None) -> None: ...

    @property
    def weights(self) -> dict[str, Weight]:
        return {weight.name: weight for layer in self.layers for weight in layer.weights.values()}

    @abstractmethod
    def read(self, name: str) -> HostArray: ...

    @abstractmethod
    def write(self, name: str, value: HostArray) -> None: ...

    @abstractmethod
    def gradient(self, name: str) -> HostArray | None: ...

    @abstractmethod
    def set_gradients(self, gradients: Mapping[str, HostArray]) -> None:
        """Give these weights these gradients, and the others none."""

    @abstractmethod
    def running(self, chance: Chance | None, observer: Observer | None) -> AbstractContextManager[Any]:
        """The callable model, ready for a pass. With an observer, compiled code runs eagerly."""

    @abstractmethod
    def adopt_loss(self, loss: Any) -> tuple[Callable[..., Any], Layer]:
        """A loss that is safe to call in this dtype, and its description."""

    @abstractmethod
    def optimizer(self, given: Any) -> Optimizer:
        """From a function of the model, or from an optimizer of the user's own model."""

    @abstractmethod
    def is_tensor(self, value: object) -> bool: ...

    @abstractmethod
    def tensor(self, value: HostArray, needs_gradient: bool = False) -> Tensor:
        """A new tensor. Floats take the model's dtype."""

    @abstractmethod
    def array(self, tensor: Tensor) -> HostArray:
        """A copy of the tensor's values."""

    @abstractmethod
    def needs_gradient(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def overwrite(self, tensor: Tensor, value: HostArray) -> None:
        """Change a tensor's values behind the back of autograd."""


_SYNONYMS = {
    "epsilon": "eps",
    "variance_epsilon": "eps",
    "axis": "dim",
    "normalize_before": "norm_first",
    "n_head": "num_heads",
    "n_heads": "num_heads",
    "nhead": "num_heads",
    "num_attention_heads": "num_heads",
    "scaling": "scale",
}


def plain_settings(attributes: Mapping[str, Any], ignored: Iterable[str] = ()) -> Settings:
    """A layer's attributes that are numbers, flags, words or lists of numbers, under common names."""
    settings: Settings = {}
    for attribute, value in attributes.items():
        if isinstance(value, list | tuple) and value and all(isinstance(item, int | float) for item in value):
            value = tuple(value)
        elif getattr(value, "__module__", "") and re.fullmatch("act(ivation)?(_fn)?", attribute):
            value = getattr(value, "__name__", "").lstrip("_") or None
        elif not isinstance(value, int | float | str):
            continue
        if attribute not in ignored and value is not None:
            name = attribute.lstrip("_")
            settings[_SYNONYMS.get(name, name)] = value
    return settings


def describe_dropout(rate: float, training: bool = True, kind: str = "") -> tuple[str, ...]:
    """How one application of dropout is written, so that two frameworks' can be compared."""
    return (f"{kind} dropout at a rate of {rate:.6g}".strip(),) if training and rate else ()


def switch_off_drop_path(layer: Any) -> tuple[str, ...]:
    """Stochastic depth has no layer of its own in any framework, so it is known by its usual names."""
    if not layer.training or not re.search("DropPath|StochasticDepth", type(layer).__name__):
        return ()
    layer.training = False
    rates = [value for name, value in vars(layer).items() if re.fullmatch("p|drop.*", name)]
    return describe_dropout(next((rate for rate in rates if isinstance(rate, float)), 0.0), kind="path")
