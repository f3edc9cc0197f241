"""Decide which unit of the port stands for which unit of the reference."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from .units import Unit, words

Match: TypeAlias = tuple[Unit, Unit]

_MOST_FUSED = 4


def align(reference: Sequence[Unit], port: Sequence[Unit]) -> list[Match]:
    """By name if all names agree; else by order, kind and shape, with names to break ties."""
    by_path = {(unit.path, unit.signature): unit for unit in port}
    if len(port) == len(reference) and all((unit.path, unit.signature) in by_path for unit in reference):
        return [(unit, by_path[unit.path, unit.signature]) for unit in reference]
    matches = _in_order(reference, port)
    # Parallel branches may run in another order, which leaves runs of units over on both sides.
    while later := _in_order(*unmatched(reference, port, matches)):
        matches += later
    return _by_name_among_siblings(in_order_of(reference, matches))


def _identity(unit: Unit) -> tuple[int, str]:
    """The same for a fused unit and its parts."""
    return id(unit.layer), unit.whole or unit.path


def in_order_of(reference: Sequence[Unit], matches: Sequence[Match]) -> list[Match]:
    position = {_identity(unit): index for index, unit in enumerate(reference)}
    return sorted(matches, key=lambda match: position[_identity(match[0])])


def unmatched(
    reference: Sequence[Unit], port: Sequence[Unit], matches: Sequence[Match]
) -> tuple[list[Unit], list[Unit]]:
    taken = {_identity(unit) for match in matches for unit in match}
    ours, theirs = ([unit for unit in units if _identity(unit) not in taken] for units in (reference, port))
    return ours, theirs


def _likeness(one: Unit, other: Unit) -> float:
    if one.signature != other.signature:
        return 0.5 * (one.main.is_unrolled(other.main) or other.main.is_unrolled(one.main))
    ours, theirs = set(words(one.path)), set(words(other.path))
    shared = len(ours & theirs) / max(len(ours | theirs), 1)
    same_shape = one.main.long_axes == other.main.long_axes
    if one.op and other.op and not same_shape and {one.op, other.op} != {"conv1d", "conv2d"}:
        return 0.0
    by_name = 0.2 * shared + 0.1 * (one.name == other.name) + 0.1 * (one.is_bias == other.is_bias)
    return 1 + (one.op == other.op) + 0.5 * same_shape + by_name


def _split(fused: Unit, parts: Sequence[Unit]) -> list[Unit]:
    """The fused unit cut to the sizes of the parts, or nothing if it is not their concatenation."""
    shape = fused.main.shape
    if len(shape) < 2 or fused.main.rows or any(part.op != fused.op for part in parts):
        return []
    if any(part.main.shape[1:] != shape[1:] for part in parts):
        return []
    ends = list(itertools.accumulate(part.main.shape[0] for part in parts))
    if any(piece.shape[:1] != (ends[-1],) for piece in fused.pieces.values()):
        return []
    return [fused.part(start, end) for start, end in itertools.pairwise([0, *ends])]


def _moves(
    reference: Sequence[Unit], port: Sequence[Unit], i: int, j: int
) -> list[tuple[int, int, float, list[Match]]]:
    """The ways to match units from these positions on: how many each side gives, the score and the matches."""
    one, other = reference[i], port[j]
    if likeness := _likeness(one, other):
        return [(1, 1, likeness, [(one, other)])]
    for count in range(2, _MOST_FUSED + 1):
        ours, theirs = reference[i : i + count], port[j : j + count]
        if len(theirs) == count and (parts := _split(one, theirs)):
            return [(1, count, 2.0 * count, list(zip(parts, theirs, strict=True)))]
        if len(ours) == count and (parts := _split(other, ours)):
            return [(count, 1, 2.0 * count, list(zip(ours, parts, strict=True)))]
    return []


def _in_order(reference: Sequence[Unit], port: Sequence[Unit]) -> list[Match]:
    """The best matching that keeps both orders."""
    best = [[0.0] * (len(port) + 1) for _ in range(len(reference) + 1)]
    chosen: dict[tuple[int, int], tuple[int, int, list[Match]]] = {}
    for i in reversed(range(len(reference))):
        for j in reversed(range(len(port))):
            moves = [*_moves(reference, port, i, j), (1, 0, 0.0, []), (0, 1, 0.0, [])]
            totals = [score + best[i + down][j + across] for down, across, score, _ in moves]
            best[i][j] = max(totals)
            down, across, _, found = moves[totals.index(best[i][j])]
            chosen[i, j] = (down, across, found)
    matches: list[Match] = []
    i = j = 0
    while (i, j) in chosen:
        down, across, found = chosen[i, j]
        matches += found
        i, j = i + down, j + across
    return matches


def grouped(matches: Sequence[Match], key: Callable[[Match], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, match in enumerate(matches):
        groups.setdefault(key(match), []).append(index)
    return list(groups.values())


def align_misfits(reference: Sequence[Unit], port: Sequence[Unit]) -> list[Match]:
    """Layers of one kind that are left over on both sides alike are the same layers, in other sizes."""
    matches: list[Match] = []
    for op in dict.fromkeys(unit.op for unit in reference if unit.op):
        ours, theirs = ([unit for unit in units if unit.op == op] for units in (reference, port))
        if len(ours) == len(theirs):
            matches += zip(ours, theirs, strict=True)
    return matches


def _by_name_among_siblings(matches: list[Match]) -> list[Match]:
    """Where like layers of one block have the same names on both sides, names outrank order."""
    result = list(matches)
    for group in grouped(matches, lambda match: (match[0].parent, match[1].parent, match[0].signature)):
        theirs = {matches[index][1].name: matches[index][1] for index in group}
        ours = [matches[index][0].name for index in group]
        if sorted(ours) == sorted(theirs) and not any(name.isdigit() for name in ours):
            for index, name in zip(group, ours, strict=True):
                result[index] = (matches[index][0], theirs[name])
    return result
