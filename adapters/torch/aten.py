"""A call of an aten op, as the readers in `rows` see it. Like them, it does not import PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.draft import Draft, WeightValue
from harness.adapter.ops import OPS, Spec

_WITHOUT_EFFECT = ("cudnn_enabled", "cudnn_enable", "implicit", "dtype", "memory_format")
_ROLES = ("weight", "bias", "running_mean", "running_var")


def case_dtype(tensor: Any) -> str:
    """A case has one kind of integer."""
    name = str(tensor.dtype).removeprefix("torch.")
    return "int64" if "int" in name else name


class Context(Protocol):
    """The graph that a call is in. A node is what stands for a tensor among a call's arguments."""

    draft: Draft

    def is_node(self, argument: object) -> bool: ...

    def value(self, node: Any) -> Any: ...

    def stored(self, node: Any) -> WeightValue | None: ...

    def is_variable(self, node: Any) -> bool: ...

    def is_zeros(self, node: Any) -> bool: ...

    def is_shared_with_a_table(self, node: Any) -> bool: ...

    def name(self, node: Any) -> str: ...

    def renumbered(self, call: Any, sources: Sequence[Any]) -> Any:
        """What a call gives when the elements of these operands are 0, 1, 2 and so on."""


@dataclass
class Use:
    """One call. A reader adds the catalogue's nodes for it, and gives the name of the last.

    It raises `UnsupportedError` with the argument at fault.
    """

    context: Context
    node: Any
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

    @property
    def output_dtype(self) -> str:
        return case_dtype(self.output)

    def tensors(self) -> list[Any]:
        """The nodes among the arguments, in order."""
        listed = (value if isinstance(value, list | tuple) else [value] for value in self.arguments.values())
        return [item for items in listed for item in items if self.context.is_node(item)]

    def shape(self, item: Any) -> list[int]:
        """Here and below, an item is a node of the graph, or the name of a tensor of the case."""
        return list((self.context.draft.specs[item] if isinstance(item, str) else self.context.value(item)).shape)

    def dtype(self, item: Any) -> str:
        return self.context.draft.specs[item].dtype if isinstance(item, str) else case_dtype(self.context.value(item))

    def named(self, item: Any) -> str:
        return item if isinstance(item, str) else self.context.name(item)

    def add(self, op: str, *inputs: Any, weights: dict[str, WeightValue] | None = None, **arguments: Any) -> str:
        return self.context.draft.add(op, self.name, list(map(self.named, inputs)), weights, **arguments)

    def cast(self, item: Any, dtype: str) -> str:
        """The item, or a number, in this dtype."""
        if isinstance(item, int | float):
            return self.constant("number", item, dtype)
        name = self.named(item)
        return name if self.dtype(name) == dtype else self.add("cast", name, dtype=dtype)

    def expanded(self, item: Any, size: list[int]) -> str:
        return self.named(item) if self.shape(item) == size else self.add("expand", item, size=size)

    def constant(self, name: str, value: Any, dtype: str | None = None) -> str:
        return self.context.draft.add_input(name, np.asarray(value), dtype)

    def renumbered(self, sources: Sequence[Any]) -> Any:
        numbers = self.context.renumbered(self.node, sources)
        return (numbers if self.result is None else numbers[self.result]).numpy()

    def set_training(self, training: bool) -> None:
        self.context.draft.modes.add(training)

    def take_weights(self) -> dict[str, WeightValue]:
        weights = {}
        for role in _ROLES:
            if (node := self.arguments.pop(role, None)) is not None:
                if (stored := self.context.stored(node)) is None:
                    raise UnsupportedError(f"a computed {role}")
                weights[role] = stored
        return weights

    def as_op(self, weights: dict[str, WeightValue] | None = None, **settings: Any) -> str:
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
        return self.add(
            self.op, *(inputs if weights else self._promoted(inputs, settings)), weights=weights, **settings
        )

    def _promoted(self, inputs: list[Any], settings: dict[str, Any]) -> list[Any]:
        """PyTorch converts operands by itself, and a case does not."""
        op = OPS[self.op]
        if self.op == "one_hot" or not (op.variadic or op.inputs == ("x",)):
            return inputs
        numbers = [value for value in settings.values() if isinstance(value, float)]
        dtypes = [self.dtype(node) for node in sorted(inputs, key=lambda node: not self.shape(node))]
        floats = [dtype for dtype in (self.output_dtype, *dtypes, *["float32"] * len(numbers)) if "float" in dtype]
        # Float64 holds integers exactly, for an op that takes none.
        choices = floats[:1] or ["bool", "int64", "float64"][int("int64" in (self.output_dtype, *dtypes)) :]
        for dtype in choices:
            specs = [Spec(tuple(self.shape(node)), dtype) for node in inputs]
            if self.context.draft.takes(self.op, specs, **settings):
                return [self.cast(node, dtype) for node in inputs]
        return inputs
