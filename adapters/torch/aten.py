"""A call of an aten op, as the readers in `rows` see it. Like them, it does not import PyTorch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.ops import OPS

if TYPE_CHECKING:
    from harness.adapter.models import Draft, WeightValue

_WITHOUT_EFFECT = ("cudnn_enabled", "cudnn_enable", "implicit", "dtype", "memory_format")
_ROLES = ("weight", "bias", "running_mean", "running_var")


class Context(Protocol):
    """The graph that a call is in. A node is what stands for a tensor among a call's arguments."""

    draft: "Draft"

    def is_node(self, argument: object) -> bool: ...

    def value(self, node: Any) -> Any: ...

    def stored(self, node: Any) -> "WeightValue | None": ...

    def is_variable(self, node: Any) -> bool: ...

    def is_zeros(self, node: Any) -> bool: ...

    def name(self, node: Any) -> str: ...


@dataclass
class Use:
    """One call. A reader adds the catalogue's nodes for it, and gives the name of the last.

    It raises `UnsupportedError` with the argument at fault.
    """

    context: Context
    call: str
    """The aten op's name."""
    op: str
    """The op in whose row it stands."""
    name: str
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    output: Any
    result: int | None
    """Which of several results is wanted."""

    @property
    def first(self) -> Any:
        return next(iter(self.arguments.values()))

    def shape(self, node: Any) -> list[int]:
        return list(self.context.value(node).shape)

    def dtype(self, node: Any) -> str:
        return str(self.context.value(node).dtype).removeprefix("torch.")

    def add(self, op: str, *inputs: Any, weights: "dict[str, WeightValue] | None" = None, **arguments: Any) -> str:
        """Each input is a node of the graph, or the name of one of the case."""
        names = [item if isinstance(item, str) else self.context.name(item) for item in inputs]
        return self.context.draft.add(op, self.name, names, weights, **arguments)

    def constant(self, name: str, value: Any) -> str:
        return self.context.draft.add_input(name, np.asarray(value))

    def set_training(self, training: bool) -> None:
        self.context.draft.modes.add(training)

    def take_weights(self) -> "dict[str, WeightValue]":
        weights = {}
        for role in _ROLES:
            if (node := self.arguments.pop(role, None)) is not None:
                if (stored := self.context.stored(node)) is None:
                    raise UnsupportedError(f"a computed {role}")
                weights[role] = stored
        return weights

    def as_op(self, weights: "dict[str, WeightValue] | None" = None, **settings: Any) -> str:
        """The row's op, on the call's tensors and with its arguments. Most calls need no other reader."""
        if self.result:
            raise UnsupportedError("the indices")
        inputs, fields = list[Any](), OPS[self.op].model_fields
        for name, value in self.arguments.items():
            nodes = list(value) if isinstance(value, list | tuple) else [value]
            if nodes and all(map(self.context.is_node, nodes)):
                inputs += nodes
            elif name in fields:
                if value is not None and value != []:
                    settings.setdefault(name, nodes if isinstance(value, list | tuple) else value)
            elif value != self.defaults[name] and name not in _WITHOUT_EFFECT:
                raise UnsupportedError(f"{name}={value!r}")
        if len({self.context.value(node).is_floating_point() for node in inputs}) > 1 and "other" in fields:
            inputs = [self.as_float(node) for node in inputs]
        return self.add(self.op, *inputs, weights=weights, **settings)

    def as_float(self, node: Any) -> Any:
        if self.context.value(node).is_floating_point():
            return node
        if self.dtype(node) != "bool":
            numbers = self.context.value(node)
            if numbers.min() < 0:
                raise UnsupportedError("negative integers that become floats")
            return self.add("index", self.constant("numbers", np.arange(int(numbers.max()) + 1.0)), node)
        return self.add("where", node, self.constant("one", 1.0), self.constant("zero", 0.0))
