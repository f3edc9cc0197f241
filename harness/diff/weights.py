"""Pairs the weights of two recordings, and reads their sketches in one layout."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.adapter.models import Layer, Weight
from harness.compare.pairing import pair_units
from harness.compare.units import Piece, units_of
from harness.ops import OPS
from harness.ops.arrays import HostArray
from parity_recorder.meeting.events import Held, Model, Module, Sketch
from parity_recorder.sketches import weight_sketch


@dataclass(frozen=True)
class Match:
    """A weight of the reference and its counterpart. Either may be a part of a fused one, or transposed."""

    pieces: tuple[Piece, Piece]

    def name(self, side: int = 1) -> str:
        return self.pieces[side].weight.name

    def values(self, side: int, stored: HostArray) -> HostArray:
        return self.pieces[side].take(stored).reshape(self.pieces[0].shape)

    def view(self, side: int, sketch: Sketch) -> HostArray:
        """Its axes are rows, then real and shadow, then probes."""
        piece, other = self.pieces[side], self.pieces[1 - side]
        rows: HostArray = sketch.columns if piece.transposed and sketch.columns is not None else sketch.rows
        if _long_axes(piece) == 1 < _long_axes(other):
            # One framework stores the weight of a norm over several axes flat.
            return np.stack([weight_sketch(rows[:, at].reshape(other.shape))[0] for at in (0, 1)], 1)
        return dataclasses.replace(piece, transposed=False).take(rows)

    @property
    def conversion(self) -> str:
        ours, theirs = self.pieces
        words = ["transposed"] * (ours.transposed != theirs.transposed)
        return ", ".join(words + ["split"] * (ours.rows is not None) + ["fused"] * (theirs.rows is not None))


def _long_axes(piece: Piece) -> int:
    return sum(size > 1 for size in piece.weight.shape)


def modules_of(models: Sequence[Model]) -> list[Module]:
    return [module for model in models for module in model.modules]


def held_by(models: Sequence[Model]) -> dict[str, tuple[Held, Module]]:
    """By name. A tied weight belongs to the first module that holds it."""
    modules = reversed(modules_of(models))
    return dict(reversed({held.name: (held, each) for each in modules for held in each.weights.values()}.items()))


def pairings(reference: Sequence[Model], other: Sequence[Model]) -> Iterator[list[Match]]:
    """The likeliest first: by name, then by the order in which the layers ran, then by that of their definition."""
    named = [{name: _whole(*each) for name, each in held_by(models).items()} for models in (reference, other)]
    common = [name for name, piece in named[0].items() if name in named[1] and piece.shape == named[1][name].shape]
    trained = [{name for name, piece in pieces.items() if piece.weight.trainable} for pieces in named]
    if trained[0] | trained[1] <= set(common):
        yield [Match((named[0][name], named[1][name])) for name in common]
    if not all(named):
        return
    both = modules_of(reference), modules_of(other)
    has_run = all(any(module.first_use is not None for module in modules) for modules in both)
    for is_by_use in [True, False][not has_run :]:
        ours, theirs = (units_of(layers_of(each), _order(each) if is_by_use else []) for each in both)
        yield [Match((pair.reference, pair.port)) for pair in pair_units(ours, theirs, {}).pairs]


def _order(modules: list[Module]) -> list[str]:
    return [path for _, path in sorted((each.first_use, each.path) for each in modules if each.first_use is not None)]


def _weight(held: Held) -> Weight:
    return Weight(held.name, tuple(held.shape), held.is_trained, held.is_buffer)


def _whole(held: Held, module: Module) -> Piece:
    return Piece(_weight(held), module.is_transposed and len(held.shape) == 2)


def layers_of(modules: list[Module]) -> list[Layer]:
    weights = {held.name: _weight(held) for module in modules for held in module.weights.values()}
    layers = []
    for module in modules:
        roles = {role: weights[held.name] for role, held in module.weights.items()}
        layers.append(Layer(module.path, module.type, _op(module.kind), module.settings, roles, module.is_transposed))
    return layers


@functools.cache
def _op(kind: str) -> str:
    """The catalogue's name for a class of either framework, such as `batch_norm` for `BatchNorm2D`."""
    by_letters, letters = {name.replace("_", ""): name for name in OPS}, kind.lower().removeprefix("simple")
    return by_letters.get(letters) or by_letters.get(letters[:-2] if letters.endswith("d") else "", letters)


def mended(matches: list[Match], are_equal: Callable[[Match], bool]) -> list[Match]:
    """Only values tell which way round a square matrix is stored, or which of two like layers is which."""
    wrong = [match for match in matches if not are_equal(match)]
    spare, found = [match.pieces[1] for match in wrong], {}
    for match in wrong:
        ours = match.pieces[0]
        for piece in sorted(spare, key=lambda each: each is not match.pieces[1]):
            forms = [piece, dataclasses.replace(piece, transposed=not piece.transposed)][: 1 + (len(piece.shape) == 2)]
            tried = (Match((ours, form)) for form in forms if form.shape == ours.shape)
            if fitting := next(filter(are_equal, tried), None):
                found[match] = fitting
                spare.remove(piece)
                break
        else:
            return matches
    return [found.get(match, match) for match in matches]
