"""Cut a model's weights into units: what one plain layer would hold, in PyTorch's layout."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.adapter.models import Layer, Weight
from harness.ops.arrays import HostArray

_ROLES = {"gamma": "weight", "scale": "weight", "g": "weight", "w": "weight", "kernel": "weight"}
_ROLES |= {"beta": "bias", "shift": "bias", "b": "bias"}
_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh|hr))_(l\d+(?:_reverse)?)")
_ATTENTION_WORDS = {"q": 0, "wq": 0, "query": 0, "k": 1, "wk": 1, "key": 1, "v": 2, "wv": 2, "value": 2}


@dataclass(frozen=True)
class Piece:
    """A weight, or the rows of a fused one that stand for one layer."""

    weight: Weight
    transposed: bool = False
    """Its last two axes are stored the other way round."""
    rows: tuple[int, int] | None = None
    """The start and end of its rows, if the weight is fused."""
    heads: int = 1
    """The fused parts alternate this many times: q, k, v of the first head, then of the second."""
    is_flat: bool = False
    """Its shape does not matter: a framework may store the weight of a norm over several axes flat."""

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.weight.shape
        shape = shape[:-2] + shape[-2:][::-1] if self.transposed else shape
        return shape if self.rows is None else (self.rows[1] - self.rows[0], *shape[1:])

    @property
    def long_axes(self) -> tuple[int, ...]:
        return tuple(size for size in ((math.prod(self.shape),) if self.is_flat else self.shape) if size > 1)

    def __str__(self) -> str:
        return self.weight.name + ("" if self.rows is None else f"[{self.rows[0]}:{self.rows[1]}]")

    def _selection(self, total: int) -> slice | HostArray:
        if self.rows is None or self.heads == 1:
            return slice(*(self.rows or (None,)))
        start, end = (row // self.heads for row in self.rows)
        return np.arange(total).reshape(self.heads, -1)[:, start:end].ravel()

    def _view(self, stored: HostArray) -> HostArray:
        return stored.swapaxes(-1, -2) if self.transposed and stored.ndim > 1 else np.atleast_1d(stored)

    def take(self, stored: HostArray) -> HostArray:
        whole = self._view(stored)
        return whole[self._selection(len(whole))]

    def put(self, stored: HostArray, values: HostArray) -> None:
        whole = self._view(stored)
        whole[self._selection(len(whole))] = values.reshape(self.shape)

    def is_unrolled(self, kernel: "Piece") -> bool:
        """Whether it is a convolution's kernel as a matrix, as when a linear layer embeds patches."""
        return len(kernel.shape) > 2 and self.shape == (kernel.shape[0], math.prod(kernel.shape[1:]))

    def part(self, start: int, end: int) -> "Piece":
        return replace(self, rows=(start, end))


@dataclass(frozen=True, eq=False)
class Unit:
    layer: Layer
    path: str
    op: str
    pieces: dict[str, Piece]
    """By role, such as `weight` or `running_mean`."""
    whole: str | None = None
    """The path of the fused unit that it is a part of."""

    @property
    def main(self) -> Piece:
        if "weight" in self.pieces:
            return self.pieces["weight"]
        return max(self.pieces.values(), key=lambda piece: math.prod(piece.shape))

    @property
    def signature(self) -> tuple[int, ...]:
        """Equal for units that could stand for each other."""
        return tuple(sorted(self.main.long_axes))

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_bias(self) -> bool:
        """By its name, for a parameter outside any layer."""
        return not self.op and any(_ROLES.get(word, word) == "bias" for word in words(self.name))

    def part(self, start: int, end: int) -> "Unit":
        pieces = {role: piece.part(start, end) for role, piece in self.pieces.items()}
        return Unit(self.layer, f"{self.path}[{start}:{end}]", self.op, pieces, self.path)


def is_within(path: str, outer: str) -> bool:
    return not outer or f"{path}.".startswith(f"{outer}.")


def words(path: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", path)]


def units_of(layers: Sequence[Layer], order: Sequence[str]) -> list[Unit]:
    """The units in the order in which layers first ran. One that never ran follows the one defined before it."""
    started = {path: position for position, path in enumerate(dict.fromkeys(order))}
    parents = {layer.path.rpartition(".")[0] for layer in layers if layer.path}
    placed: list[tuple[int, Unit]] = []
    position, owner = 0, layers[0]
    for layer in layers:
        position = started.get(layer.path, position)
        # A framework's layer may use the weights of its parts without calling them.
        if layer.path in started or not is_within(layer.path, owner.path):
            owner = layer
        units = _units(layer, is_container=layer.path in parents)
        placed += [
            (position, replace(unit, layer=owner if owner.op and owner.path in started else layer)) for unit in units
        ]
    return _query_key_value([unit for _, unit in sorted(placed, key=lambda entry: entry[0])])


def _units(layer: Layer, is_container: bool) -> Iterator[Unit]:
    def unit(name: str, op: str, pieces: dict[str, Piece]) -> Unit:
        return Unit(layer, f"{layer.path}.{name}".strip("."), op, pieces)

    pieces = {
        role: Piece(weight, layer.transposed and len(weight.shape) == 2, is_flat=layer.op.endswith("_norm"))
        for role, weight in layer.weights.items()
        if weight.persistent
    }
    if "in_proj_weight" in pieces or "q_proj_weight" in pieces:
        size = pieces["q_proj_weight"].shape[0] if "q_proj_weight" in pieces else pieces["in_proj_weight"].shape[1]
        fused = {role: pieces.pop(f"in_proj_{role}") for role in ("weight", "bias") if f"in_proj_{role}" in pieces}
        for index, name in enumerate(("q_proj", "k_proj", "v_proj")):
            parts = {role: piece.part(index * size, (index + 1) * size) for role, piece in fused.items()}
            if f"{name}_weight" in pieces:
                parts["weight"] = pieces.pop(f"{name}_weight")
            yield unit(name, "linear", parts)
    cells: dict[str, dict[str, Piece]] = {}
    for role in list(pieces):
        if match := _RECURRENT.fullmatch(role):
            cells.setdefault(match[2], {})[match[1]] = pieces.pop(role)
    yield from (unit(name, "cell", parts) for name, parts in cells.items())
    named = {_ROLES.get(role, role): piece for role, piece in pieces.items()}
    is_one_layer = layer.op or (len(named) == len(pieces) and "weight" in named)
    if pieces and "weight_ih" in pieces:
        yield unit("", "cell", pieces)
    elif pieces and is_one_layer and not is_container:
        yield unit("", layer.op, named)
    else:
        yield from (unit(role, "", {"weight": piece}) for role, piece in pieces.items())


def _query_key_value(units: list[Unit]) -> list[Unit]:
    """Put an attention's projections in the order of a fused weight, whichever runs first."""
    siblings: dict[str, list[tuple[int, int]]] = {}
    for position, unit in enumerate(units):
        ranks = {_ATTENTION_WORDS[word] for word in words(unit.name) if word in _ATTENTION_WORDS}
        if len(ranks) == 1 and unit.op:
            siblings.setdefault(f"{unit.parent} {unit.op}", []).append((ranks.pop(), position))
    ordered = list(units)
    for group in siblings.values():
        for (_, place), (_, source) in zip(group, sorted(group), strict=True):
            ordered[place] = units[source]
    return ordered
