"""What a framework supplies for `assert_parity`. Names and layouts are PyTorch's.

A `Model` is registered under the entry-point group `parity_harness.frameworks`, by its framework's top-level module.
"""

import enum
import inspect
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from harness.ops.arrays import HostArray
from parity_recorder.events import Orders, Sink, Value

__all__ = [
    "ROOT",
    "Given",
    "Layer",
    "Model",
    "Observed",
    "Observer",
    "Optimizer",
    "Run",
    "Settings",
    "StandIn",
    "Stepped",
    "Tensor",
    "Tracing",
    "Watch",
    "Weight",
    "attributes_restored",
    "containers_of",
    "describe_dropout",
    "drop_path_of",
    "has_attributes",
    "items_of",
    "plain_settings",
    "refill",
    "same_items",
]

ROOT = "<model>"
"""The module that a recorded call of the model's own code is said to be in."""
_DEEPEST, _MOST_ITEMS = 3, 256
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
    dtype: str = "float32"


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
    """The dropout that a call applies by itself, and not through a function."""


@dataclass(frozen=True, eq=False)
class Given:
    """One tensor among the inputs or the targets."""

    values: HostArray
    """Half precision is held in float32."""
    dtype: str
    needs_gradient: bool = False
    original: Tensor = None
    """The user's own tensor, whose device and strides it keeps."""
    shadow: HostArray | None = None
    """For a result of an earlier step."""


class Observed(NamedTuple):
    real: HostArray | None
    shadow: HostArray | None = None
    value: int | None = None
    """Its id in the trace."""


@dataclass(frozen=True)
class StandIn:
    """What to use in place of a function's result, and the gradients of its operands from that of the result."""

    output: HostArray
    backward: Callable[[HostArray], Mapping[str, HostArray]]


class Observer(Protocol):
    """Sees a model's layers run."""

    takes_dropout: bool
    """Dropout is switched off, and shown to it."""

    def enter(self, layer: Layer) -> None: ...

    def leave(self, layer: Layer, output: Any) -> Any:
        """The output to go on with."""

    def dropout(self, description: str, tensor: Tensor = None) -> Tensor:
        """The tensor to go on with. None stands for one that a kernel hides, or whose channels are not axis 1."""


@dataclass
class Tracing:
    take: Callable[[Value], None]
    keep: Container[int] = ()
    room: int = 0
    corrections: Mapping[int, HostArray] = field(default_factory=dict)
    """By a value's id, what it is replaced by."""
    only_kept: bool = False
    """The other values need no fingerprint."""


@dataclass
class Watch:
    """What a run records."""

    orders: Orders
    share: Callable[[str, HostArray, bool], HostArray | None]
    """Takes the kind of a random draw, its standardized values and whether it is made in the backward pass. Gives
    what to use in their place, if anything."""
    on_gap: Callable[[str, str], None]
    """Is told what has left a rounding of that dtype in a shadow."""
    follows_shadow: bool = True
    """At a near tie, the real run takes the shadow's choice."""
    common_dtype: str | None = None
    """That of both sides' weights. A constant that is made in it has the value that it can hold."""
    judge: Sink | None = None
    judged: set[Any] = field(default_factory=set)
    """The kinds of call that it has seen."""
    ignored_labels: set[int] = field(default_factory=set)
    """Is given the `ignore_index` of each loss function that is called."""
    tracing: Tracing | None = None
    stand_in: Callable[[str, Settings, Mapping[str, HostArray], HostArray], StandIn | None] | None = None
    """Is shown each call of a function that is an op of the catalogue with a recorded difference."""


class Run(ABC):
    """A model that is ready for one pass."""

    call: Callable[..., Any]
    changed_choices = 0
    product_dtypes: Iterable[str] = ()
    other_leaves = 0
    """The tensors that got a gradient, and are neither weights of the model nor inputs."""

    @abstractmethod
    def tensor(self, given: Given, name: str) -> Tensor: ...

    @abstractmethod
    def observe(self, tensor: Tensor) -> Observed: ...

    @abstractmethod
    def weight(self, name: str) -> Tensor: ...

    @abstractmethod
    def gradient(self, tensor: Tensor) -> Observed | None:
        """Of a weight or an input."""

    @abstractmethod
    def backward(self, tensors: list[Tensor], seeds: list[Tensor]) -> None: ...

    @abstractmethod
    def needs_gradient(self, tensor: Tensor) -> bool: ...


class Stepped(NamedTuple):
    """One weight in an optimizer's step."""

    change: Observed
    gradient: HostArray | None = None
    """As the step left it, if the step changed it."""
    has_master: bool = False
    """The optimizer keeps it in a wider dtype too."""


class Optimizer(ABC):
    """A copy of a user's optimizer, and of its scheduler if it has one. It trains a copy of the weights."""

    title: str

    @abstractmethod
    def settings(self, name: str) -> Settings | None:
        """How the next step treats this weight, with the rule under `type`. None if it leaves it out."""

    @abstractmethod
    def step(self, gradients: Mapping[str, HostArray], watch: Watch) -> dict[str, Stepped]: ...

    @abstractmethod
    def read(self, name: str) -> HostArray:
        """The real weight, as it is now."""


class Model(ABC):
    """A user's model or function, which runs as it is. All that a run changes in it is put back."""

    framework: ClassVar[str]
    """Also the adapter whose known differences apply."""
    has_shadow: ClassVar[bool]
    """A watched run gives shadows too. Otherwise they take a run of their own, in float64."""
    version: str
    device: str
    layers: list[Layer]
    """In the order of their definition, the model itself first."""
    checkpoint: dict[str, str]
    """The name of the weight behind each key of the model's state dict."""
    other_buffers: dict[str, Weight]
    """Those that are not paired: integers, and the buffers of the layers that a function closes over."""
    owners: dict[str, Any]
    """The framework's own objects whose attributes a pass may set, by path."""
    is_compiled: bool
    has_inference_path = False
    """Without gradients it leaves out padded positions, which is switched off."""

    @abstractmethod
    def __init__(self, model: Any, training: bool | None) -> None: ...

    @property
    def weights(self) -> dict[str, Weight]:
        return {weight.name: weight for layer in self.layers for weight in layer.weights.values()}

    @abstractmethod
    def read(self, name: str) -> HostArray:
        """The user's own values, which must not be written to."""

    @abstractmethod
    def running(
        self,
        weights: Mapping[str, HostArray],
        seed: int,
        *,
        with_gradients: bool = True,
        watch: Watch | None = None,
        in_float64: bool = False,
        observer: Observer | None = None,
    ) -> AbstractContextManager[Run]:
        """With a watch or an observer, compiled code runs eagerly."""

    @abstractmethod
    def describe_loss(self, loss: Any) -> Layer: ...

    @abstractmethod
    def optimizer(self, given: Any, weights: Mapping[str, HostArray]) -> Optimizer:
        """From a function of the model, or from an optimizer of the user's own model."""

    @classmethod
    @abstractmethod
    def is_tensor(cls, value: object) -> bool: ...

    @classmethod
    @abstractmethod
    def given(cls, tensor: Tensor) -> Given: ...


@contextmanager
def attributes_restored(layers: Iterable[Any]) -> Iterator[None]:
    """Puts back what a pass sets on these objects, or in the containers and plain objects that they hold."""
    saved = [(held, items_of(held)) for held in containers_of(layers)]
    try:
        yield
    finally:
        for held, items in saved:
            if not same_items(held, items):
                refill(held, items)


def containers_of(layers: Iterable[Any]) -> list[Any]:
    """Their `__dict__`s, and what a pass may change inside those. A large table is not looked into."""
    level = [vars(layer) for layer in layers]
    found = {id(held): held for held in level}
    for depth in range(_DEEPEST):
        opened = (
            held
            for held in level
            if len(held) and not isinstance(held, np.ndarray) and (not depth or len(held) <= _MOST_ITEMS)
        )
        values = [value for held in opened for value in (held.values() if isinstance(held, dict) else held)]
        inner = list(filter(_is_container, values))
        # What a helper object refers to in turn, such as a logger's handlers, is no part of the model.
        plain = [vars(each) for each in values if not depth and not isinstance(each, dict) and has_attributes(each)]
        level = [found.setdefault(id(held), held) for held in inner if id(held) not in found]
        found |= {id(held): held for held in plain}
    return list(found.values())


def _is_container(value: Any) -> bool:
    if type(value) is np.ndarray:
        return bool(value.ndim and value.flags.writeable and value.size <= _MOST_ITEMS**2)
    return isinstance(value, dict) or type(value) in (list, set, deque)


def has_attributes(value: Any) -> bool:
    """Whether it is a plain object, such as a dataclass, and no layer, function, tensor or constant."""
    if not hasattr(value, "__dict__") or callable(value) or inspect.ismodule(value):
        return False
    return not isinstance(value, enum.Enum | Given) and not hasattr(type(value), "shape")


def items_of(held: Any) -> Any:
    if isinstance(held, np.ndarray):
        return held.copy()
    return list(held.items() if isinstance(held, dict) else held)


def same_items(held: Any, items: Any) -> bool:
    """By identity, since tensors do not compare."""
    if isinstance(held, np.ndarray):
        return bool(held.tobytes() == items.tobytes())
    if len(held) != len(items):
        return False
    if isinstance(held, dict):
        return all(key in held and held[key] is value for key, value in items)
    return all(one is other for one, other in zip(held, items, strict=True))


def refill(held: Any, items: Any) -> None:
    if isinstance(held, np.ndarray):
        held[...] = items
        return
    held.clear()
    if isinstance(held, dict):
        # A `Counter` would count the pairs.
        held.update(dict(items))
    else:
        (held.update if isinstance(held, set) else held.extend)(items)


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


def drop_path_of(layer: Any) -> tuple[str, ...]:
    """Stochastic depth has no layer of its own in any framework, so it is known by its usual names."""
    if not layer.training or not re.search("DropPath|StochasticDepth", type(layer).__name__):
        return ()
    rates = [value for name, value in vars(layer).items() if re.fullmatch("p|drop.*", name)]
    return describe_dropout(next((rate for rate in rates if isinstance(rate, float)), 0.0), kind="path")
