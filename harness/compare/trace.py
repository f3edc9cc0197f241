"""What is kept of one run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from harness.adapter.models import Layer
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOATS
from parity_recorder.events import Value

Kind = Literal["output", "loss", "gradient", "buffer", "update"]
LOSS = "<loss>"
"""The module of the values that a loss function computes."""
_OF_PARTS = ("transformer",)
"""The framework's own layers whose parts are layers in their own right."""


@dataclass
class Quantity:
    """A result of the run. Its name and its layout are the same on both sides."""

    kind: Kind
    shadow: HostArray | None
    """None for a gradient that is missing."""
    error: float = 0.0
    """The L2 distance of the real tensor from it."""
    value: int | None = None
    """The id of the `Value` that it is."""
    layer: str | None = None
    """The path of the layer whose weight it belongs to."""


@dataclass
class Trace:
    framework: str
    dtype: str = FLOAT32.name
    """The narrowest that it keeps weights or multiplies matrices in. Its rounding is held against this."""
    quantities: dict[str, Quantity] = field(default_factory=dict)
    values: dict[int, Value] = field(default_factory=dict)
    """In the order in which they were computed. Without them a difference is found, but not placed."""
    gaps: dict[str, str] = field(default_factory=dict)
    """What had no true shadow, and the dtype whose rounding it left in the shadows."""
    layers: dict[str, Layer] = field(default_factory=dict)
    """By path, where they are known."""

    def take(self, value: Value) -> None:
        self.values[value.id] = value

    @property
    def unit(self) -> float:
        return FLOATS[self.dtype].unit

    def ancestors(self, ends: Iterable[int]) -> set[int]:
        """These values, and all that they are computed from."""
        found = set(ends)
        for value in reversed(self.values.values()):
            if value.id in found:
                found.update(value.inputs)
        return found & self.values.keys()

    def descendants(self, start: int) -> Iterator[Value]:
        """This value, and all that are computed from it."""
        found = {start}
        for value in self.values.values():
            if value.id == start or not found.isdisjoint(value.inputs):
                found.add(value.id)
                yield value

    def weight_names(self) -> set[str]:
        return {each.name for layer in self.layers.values() for each in layer.weights.values()}

    def tables(self) -> set[int]:
        """The values that depend on no weight and no input, such as masks and position tables."""
        buffers = {each.name for layer in self.layers.values() for each in layer.weights.values() if each.is_buffer}
        has_names, found = any(value.name for value in self.values.values()), set[int]()
        for value in self.values.values():
            if found.issuperset(value.inputs) if value.op else has_names and value.name in {"", *buffers}:
                found.add(value.id)
        return found

    def whole_layers(self) -> dict[str, str]:
        """For each module that is a layer with no code of the user's between parts, or inside one: that layer."""
        paths = list(self.layers) or list(dict.fromkeys(value.site.module for value in self.values.values()))
        parents = {path.rpartition(".")[0] for path in paths if path}
        found = {LOSS: LOSS}
        for path in sorted(set(paths) - {LOSS}, key=len):
            op, outer = self.layers[path].op if self.layers else "", path.rpartition(".")[0]
            if path and outer in found:
                found[path] = found[outer]
            elif (op and not op.startswith(_OF_PARTS)) or (path and path not in parents):
                found[path] = path
        return found


def op_name(value: Value) -> str:
    """Without its framework's marks: `add` for `aten.add_` and for `paddle.Tensor.__add__`."""
    return value.op.rpartition(".")[2].strip("_").removeprefix("native_")


def source_of(value: Value | None) -> str | None:
    """The line that computes it, which may be in an installed package."""
    return (value.site.library_source or value.site.source) if value else None
