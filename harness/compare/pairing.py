"""Which weight of the port is which weight of the reference, and how its values are laid out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from harness.errors import InputError, unknown_name
from harness.ops.arrays import HostArray

from .alignment import Match, align, align_misfits, in_order_of, unmatched
from .units import Piece, Unit, is_within

Stated: TypeAlias = Mapping[str, str | None]
"""What the user says: a path of the reference to one of the port, or a path of either to None."""


@dataclass(frozen=True)
class Pair:
    reference: Piece
    port: Piece
    match: Match
    role: str

    @property
    def is_direct(self) -> bool:
        """The two are whole weights, and stored alike."""
        ours, theirs = self.reference, self.port
        is_whole = ours.rows is None and theirs.rows is None
        return is_whole and (ours.transposed, ours.weight.shape) == (theirs.transposed, theirs.weight.shape)

    def of_reference(self, tensors: Mapping[str, HostArray]) -> HostArray:
        return self.reference.take(tensors[self.reference.weight.name]).reshape(self.reference.shape)

    def of_port(self, tensors: Mapping[str, HostArray]) -> HostArray:
        """In the layout of the reference's piece."""
        return self.port.take(tensors[self.port.weight.name]).reshape(self.reference.shape)

    def taken(
        self, ours: Mapping[str, HostArray], theirs: Mapping[str, HostArray]
    ) -> tuple[HostArray | None, HostArray | None]:
        """The port's tensor and the reference's. None for one that is missing."""
        value = self.of_port(theirs) if self.port.weight.name in theirs else None
        return value, self.of_reference(ours) if self.reference.weight.name in ours else None


@dataclass(frozen=True)
class Pairing:
    reference: Sequence[Unit]
    port: Sequence[Unit]
    matches: Sequence[Match]
    stated: int = 0
    """The number of matches, at the start, that the user gave."""
    kept: frozenset[str] = frozenset()
    """Buffers of the port that keep their own values."""

    @cached_property
    def pairs(self) -> list[Pair]:
        pairs = [pair for match in self.matches for pair in _pairs(match)]
        # A weight of a tied or hand-written layer may have its counterpart outside the matched unit.
        ours, theirs = (_loose(units, pairs) for units in (self.reference, self.port))
        pairs += [pair for match in align(ours, theirs) if not _both_built_in(match) for pair in _pairs(match)]
        return list({(str(pair.reference), str(pair.port)): pair for pair in reversed(pairs)}.values())[::-1]

    def unpaired(self) -> tuple[list[Unit], list[Unit]]:
        """The pieces with no counterpart, each as a unit of its own."""
        return _loose(self.reference, self.pairs), _loose(self.port, self.pairs)

    def shared(self) -> list[list[Pair]]:
        """Groups of pairs in which one side uses a single weight, and the other has several."""
        groups: dict[tuple[bool, str], list[Pair]] = {}
        for pair in self.pairs:
            groups.setdefault((False, str(pair.reference)), []).append(pair)
            groups.setdefault((True, str(pair.port)), []).append(pair)
        return [group for group in groups.values() if len(group) > 1]

    def convert(self, values: Mapping[str, HostArray], base: Mapping[str, HostArray]) -> dict[str, HostArray]:
        """The reference's tensors in the port's names and layouts. What has no source comes from `base`."""
        converted: dict[str, HostArray] = {}
        holders = Counter(pair.port.weight.name for pair in self.pairs)
        for pair in self.pairs:
            source, target = pair.reference.weight.name, pair.port.weight.name
            if source in values and target in base and target not in self.kept:
                if pair.is_direct and holders[target] == 1:
                    converted[target] = values[source]
                    continue
                if target not in converted:
                    converted[target] = np.array(base[target], values[source].dtype)
                pair.port.put(converted[target], pair.reference.take(values[source]))
        return converted


def _both_built_in(match: Match) -> bool:
    return all(unit.layer.op and unit.layer.op != "embedding" for unit in match)


def _oriented(ours: Piece, theirs: Piece) -> Piece | None:
    """The port's piece in the layout of the reference's, if it has one."""
    flipped = replace(theirs, transposed=not theirs.transposed)
    # A convolution over text is [out, features, width] in one axis, and [out, 1, width, features] in two.
    may_flip = theirs.rows is None and (len(theirs.shape) == 2 or len(theirs.shape) != len(ours.shape))
    for piece in (theirs, flipped) if may_flip else (theirs,):
        if piece.long_axes == ours.long_axes:
            return piece
    return theirs if theirs.is_unrolled(ours) or ours.is_unrolled(theirs) else None


def _pairs(match: Match) -> Iterator[Pair]:
    ours, theirs = match
    spare = {role: piece for role, piece in theirs.pieces.items() if role not in ours.pieces}
    for role, piece in ours.pieces.items():
        candidates = {role: theirs.pieces[role]} if role in theirs.pieces else dict(spare)
        for other_role, candidate in candidates.items():
            same_sort = role == other_role or candidate.weight.is_buffer == piece.weight.is_buffer
            if same_sort and (oriented := _oriented(piece, candidate)):
                spare.pop(other_role, None)
                yield Pair(piece, oriented, match, role)
                break


def _loose(units: Sequence[Unit], pairs: Sequence[Pair]) -> list[Unit]:
    paired: dict[int, list[Piece]] = {}
    for pair in pairs:
        for piece in (pair.reference, pair.port):
            paired.setdefault(id(piece.weight), []).append(piece)
    loose = {
        str(piece): Unit(unit.layer, str(piece), "", {"weight": piece})
        for unit in units
        for piece in unit.pieces.values()
        if not any(
            None in (piece.rows, other.rows) or piece.rows == other.rows for other in paired.get(id(piece.weight), [])
        )
    }
    return list(loose.values())


def pair_units(reference: Sequence[Unit], port: Sequence[Unit], stated: Stated) -> Pairing:
    """Match what the user states first, and the rest by `align`."""
    for path in (path for path, counterpart in stated.items() if counterpart is None):
        _under(path, [*reference, *port], "either model")
        reference, port = _without(path, reference), _without(path, port)
    matches: list[Match] = []
    for path, counterpart in sorted(stated.items(), key=lambda entry: -len(entry[0])):
        if counterpart is not None:
            ours, theirs = unmatched(
                _under(path, reference, "the reference"), _under(counterpart, port, "the port"), matches
            )
            found = align(ours, theirs)
            if not found:
                raise InputError(f"cannot pair {path} with {counterpart}: their weights differ in shape")
            matches += found
            reference = [*_without(path, reference), *ours] if _is_tensor(path, ours) else reference
            port = [*_without(counterpart, port), *theirs] if _is_tensor(counterpart, theirs) else port
    count = len(matches)
    matches += align(*unmatched(reference, port, matches))
    matches += align_misfits(*unmatched(reference, port, matches))
    return Pairing(reference, port, matches[:count] + in_order_of(reference, matches[count:]), count)


def _is_tensor(path: str, units: Sequence[Unit]) -> bool:
    return any(unit.main.weight.name == path for unit in units)


def _under(path: str, units: Sequence[Unit], where: str) -> list[Unit]:
    found = [unit for unit in units if is_within(unit.path, path)]
    pieces = [(unit.layer, piece) for unit in units for piece in unit.pieces.values()]
    found = found or [
        Unit(layer, str(piece), "", {"weight": piece}) for layer, piece in pieces if piece.weight.name == path
    ]
    if not found:
        valid = {unit.path for unit in units} | {piece.weight.name for _, piece in pieces}
        raise InputError(f"pairs: in {where}, {unknown_name('layer or weight', path, valid)}")
    return found


def _without(path: str, units: Sequence[Unit]) -> list[Unit]:
    kept = []
    for unit in units:
        pieces = {role: piece for role, piece in unit.pieces.items() if piece.weight.name != path}
        if pieces and not is_within(unit.path, path):
            kept.append(unit if len(pieces) == len(unit.pieces) else replace(unit, pieces=pieces))
    return kept
