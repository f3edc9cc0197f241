"""Other readings of a pairing, which shapes and names cannot rule out. Only running the models can."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from harness.compare.alignment import Match, grouped
from harness.compare.pairing import Pairing
from harness.compare.units import Unit
from harness.support.text import listed

_NEIGHBOURS = 8
_MOST_PERMUTED = 4

_Change: TypeAlias = tuple[dict[int, Match], str]
"""New matches by position, and what to tell the user."""


def alternatives(pairing: Pairing, index: int) -> Iterator[tuple[Pairing, str]]:
    """For the matches around this one, which is the last to have run before a difference showed."""
    matches = pairing.matches
    near = range(max(index - _NEIGHBOURS, pairing.stated), min(index + 2, len(matches)))
    changes = itertools.chain(
        _transpositions(matches, near),
        _interleavings(matches, near),
        _swapped_blocks(matches, near[-2:], pairing.stated),
        _permutations(matches, near),
    )
    for changed, said in changes:
        yield replace(pairing, matches=[changed.get(place, match) for place, match in enumerate(matches)]), said


def _relaid(match: Match, side: int, **layout: Any) -> Match:
    units = list(match)
    pieces = {role: replace(piece, **layout) for role, piece in units[side].pieces.items()}
    units[side] = replace(units[side], pieces=pieces)
    return units[0], units[1]


def _is_bare_square(unit: Unit) -> bool:
    """A square matrix outside the framework's own layers could be used either way round."""
    shape = unit.main.shape
    return not unit.op and len(shape) == 2 and shape[0] == shape[1] > 1


def _transpositions(matches: Sequence[Match], near: range) -> Iterator[_Change]:
    sides = {place: side for place in near for side in (1, 0) if _is_bare_square(matches[place][side])}
    for places in [list(sides)] * (len(sides) > 1) + [[place] for place in reversed(sides)]:
        mains = {place: matches[place][sides[place]].main for place in places}
        changed = {
            place: _relaid(matches[place], sides[place], transposed=not mains[place].transposed) for place in places
        }
        yield changed, f"transposed {listed(list(map(str, mains.values())))}"


def _interleavings(matches: Sequence[Match], near: range) -> Iterator[_Change]:
    for place, side in itertools.product(reversed(near), (0, 1)):
        first = matches[place][side]
        if first.main.rows and first.main.rows[0] == 0 and first.layer.op == first.op:
            parts = [other for other, match in enumerate(matches) if match[side].layer is first.layer]
            common = math.gcd(*(matches[part][side].main.shape[0] for part in parts))
            for heads in (count for count in range(2, common + 1) if common % count == 0):
                changed = {part: _relaid(matches[part], side, heads=heads) for part in parts}
                yield changed, f"read {first.main.weight.name} as fused head by head, in {heads} heads"


def _exchanged(matches: Sequence[Match], places: Sequence[int], sources: Sequence[int]) -> _Change:
    changed = {
        place: (matches[place][0], matches[source][1])
        for place, source in zip(places, sources, strict=True)
        if place != source
    }
    return changed, "paired " + listed([f"{ours.path} with {theirs.path}" for ours, theirs in changed.values()])


def _swapped_blocks(matches: Sequence[Match], near: range, stated: int) -> Iterator[_Change]:
    """Two like branches, such as the towers of a retrieval model, may run in either order."""
    paths = [match[0].path.split(".") for match in matches]
    tried = []
    for place in reversed(near):
        for depth in range(1, len(paths[place])):
            blocks: dict[str, list[int]] = {}
            for other in range(stated, len(matches)):
                if paths[other][: depth - 1] == paths[place][: depth - 1] and len(paths[other]) > depth:
                    blocks.setdefault(paths[other][depth - 1], []).append(other)
            own = blocks.pop(paths[place][depth - 1])
            signatures = [matches[member][0].signature for member in own]
            alike = [
                block for block in blocks.values() if [matches[member][0].signature for member in block] == signatures
            ]
            is_vouched = all(matches[member][0].path == matches[member][1].path for member in own)
            for block in sorted(alike, key=lambda block: abs(block[0] - own[0]))[: 0 if is_vouched else 2]:
                if sorted([own, block]) not in tried:
                    tried.append(sorted([own, block]))
                    yield _exchanged(matches, own + block, block + own)


def _permutations(matches: Sequence[Match], near: range) -> Iterator[_Change]:
    for group in reversed(
        grouped([matches[place] for place in near], lambda match: (match[0].op, match[0].main.long_axes))
    ):
        members = [near[member] for member in group]
        names = [matches[place][0].name for place in members]
        places = [place for place in members if not _is_vouched_for(matches[place], names)][-_MOST_PERMUTED:]
        # The batch norm after a layer goes where that layer goes.
        kinds = [[match[0].op for match in matches[place : place + 2]] for place in places]
        have_norms = all(kind[1:] == ["batch_norm"] != kind[:1] for kind in kinds)
        orders = sorted(itertools.permutations(places), key=lambda order: sum(map(int.__ne__, order, places)))
        for order in orders[1:]:
            norms = [[place + 1 for place in each] * have_norms for each in (places, order)]
            yield _exchanged(matches, [*places, *norms[0]], [*order, *norms[1]])


def _is_vouched_for(match: Match, rivals: list[str]) -> bool:
    """By the whole path, or by a name that no rival has. A position in a `Sequential` is no name."""
    ours, theirs = match
    return ours.path == theirs.path or (
        ours.name == theirs.name and not ours.name.isdigit() and rivals.count(ours.name) == 1
    )
