"""Finds the values that both sides computed, by their fingerprints, however each side got there."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree

from harness.ops.arrays import HostArray
from parity_recorder.events import Value

from .trace import Trace

Matched: TypeAlias = tuple[set[int], set[int]]
"""The ids of the values that have a counterpart: the reference's, and the other side's."""
Ends: TypeAlias = tuple[Collection[int], Collection[int]]
"""The ids of the results that differ."""
Matcher: TypeAlias = Callable[[Trace, Trace, Ends], Matched]

TIGHT, LOOSE = 1e-12, 3e-7
"""What float64's rounding does to a fingerprint, and what a constant that is stored in float32 does."""


def fingerprint(value: Value) -> tuple[float, ...]:
    """Its size, and then its shape. They are means, so a tensor has those of its broadcast copy."""
    count, masked, total, sizes, squares, signed = value.sums
    if not 0 < squares < math.inf:
        return -1e3, masked / count, 0.0, 0.0, 0.0
    root = math.sqrt(squares * (count - masked))
    return math.log(root / (count - masked)), masked / count, total / root, sizes / root, signed / squares


def apart(ours: Value, theirs: Value) -> float:
    """Two values that share most rows of the smaller are the same value of batches that are cut otherwise."""
    gap = max(abs(one - other) for one, other in zip(fingerprint(ours), fingerprint(theirs), strict=True))
    pairs = (sorted(pair, key=len) for pair in itertools.product(_rows(ours), _rows(theirs)))
    is_shared = gap > LOOSE and any(_share_found(fewer, KDTree(more), LOOSE) > 0.5 for fewer, more in pairs)
    return 0.0 if is_shared else gap


def is_blank(value: Value) -> bool:
    """Its elements are all alike, so that a counterpart says nothing of how it was computed."""
    size, _, mean, *_ = fingerprint(value)
    return size == -1e3 or (value.sums[0] > 1 and abs(mean) > 1 - TIGHT) or (value.sums[0] == 1 and size == 0)


def by_sums(reference: Trace, other: Trace, ends: Ends) -> Matched:
    """Two values match if they are much nearer to each other than the results that differ are."""
    sides = [list(trace.values.values()) for trace in (reference, other)]
    if not all(sides):
        return set(), set()
    prints = [np.array([fingerprint(value) for value in values]) for values in sides]
    nearest = [KDTree(prints[1 - side]).query(prints[side], p=np.inf)[0] for side in (0, 1)]
    at_ends = [
        gap for side in (0, 1) for value, gap in zip(sides[side], nearest[side], strict=True) if value.id in ends[side]
    ]
    # A result that is only in another order says nothing of the size.
    largest = max(at_ends, default=0.0)
    tolerance = min(max(largest / 1e3, TIGHT), LOOSE) if largest > TIGHT or not at_ends else TIGHT * 100
    ours, theirs = (
        {value.id for value, gap in zip(values, gaps, strict=True) if gap <= tolerance}
        for values, gaps in zip(sides, nearest, strict=True)
    )
    return ours, theirs


def by_rows(tolerance: float, shares: tuple[Mapping[int, float], Mapping[int, float]]) -> Matcher:
    """For runs that cut their batches otherwise. A value matches if the other side has its rows, in whatever values.

    `shares` says for a value with padding how many of its rows count.
    """

    def match(reference: Trace, other: Trace, ends: Ends) -> Matched:
        sides, found = [list(trace.values.values()) for trace in (reference, other)], (set[int](), set[int]())
        for side in (0, 1) if all(sides) else ():
            prints = KDTree([fingerprint(value) for value in sides[1 - side]])
            points = [np.empty((0, 2)), *(rows for value in sides[1 - side] for rows in _rows(value))]
            among = KDTree(np.unique(np.concatenate(points), axis=0))
            for value in sides[side]:
                is_whole, due = (
                    prints.query(fingerprint(value), p=np.inf)[0] <= tolerance,
                    shares[side].get(value.id, 1),
                )
                if is_whole or any(_share_found(rows, among, tolerance) >= due for rows in _rows(value)):
                    found[side].add(value.id)
        return found

    return match


def _rows(value: Value) -> list[HostArray]:
    """Without those that are zero, or hold a mask."""
    sizes = [np.abs(rows).max(axis=1) for rows in value.rows]
    return [rows[(size > 0) & (size < 1e30)] for rows, size in zip(value.rows, sizes, strict=True)]


def _share_found(rows: HostArray, among: KDTree, tolerance: float) -> float:
    if not len(rows) or not among.n:
        return 0.0
    sizes = np.linalg.norm(rows, axis=1)
    return float(np.mean(among.query(rows)[0] <= tolerance * np.maximum(sizes, np.median(sizes))))
