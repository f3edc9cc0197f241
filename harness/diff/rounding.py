"""How far apart two right runs may be. It is measured, from each side's distance to its own shadow."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.ops.arrays import HostArray
from parity_recorder.dtypes import UNITS

from .weights import Match

SINGLE = UNITS["float32"]
_EXACT = 2.0**-32
"""Shadows agree far better than this. It leaves room for a constant that is written with nine digits."""
_EXACT_IN_FLOAT64 = 2.0**-44
_UNSHADOWED = 16
"""A side that has no shadow is taken to be off by this many roundings, or by as many as the other is."""


@dataclass
class Compared:
    """One tensor of both sides, as `Match.view` gives it."""

    match: Match
    ranks: tuple[int, int]
    views: tuple[HostArray, HostArray]
    carried: float = 0.0
    """For a difference of two tensors, their size."""
    origins: tuple[int, int] = (0, 1)
    """The side whose roundings each view has."""

    def shadow(self, side: int) -> HostArray:
        return self.views[side][:, 1]

    def size(self, side: int) -> float:
        return norm(self.shadow(side))

    def error(self, side: int) -> float:
        return norm(self.views[side][:, 0] - self.views[side][:, 1])

    def scaled(self, side: int, factor: float) -> "Compared":
        views = [view * factor if at == side else view for at, view in enumerate(self.views)]
        return Compared(self.match, self.ranks, (views[0], views[1]), self.carried)


def norm(values: HostArray) -> float:
    """Infinite if any of them is not finite."""
    with np.errstate(all="ignore"):
        size = float(np.linalg.norm(values.reshape(-1)))
    return size if math.isfinite(size) else math.inf


def distance(compared: Sequence[Compared]) -> float:
    """Of the shadows, over the size of the reference's, or else of the other's."""
    apart = math.hypot(*(norm(each.shadow(1) - each.shadow(0)) for each in compared))
    size = math.hypot(*(each.size(0) for each in compared)) or math.hypot(*(each.size(1) for each in compared))
    return apart / size if size and math.isfinite(size) else apart


@dataclass(frozen=True)
class Excuse:
    """A rounding that has got into the shadows, through no fault of either side."""

    level: float
    reason: str
    source: str | None = None


@dataclass
class Rounding:
    units: tuple[float, float] = (SINGLE, SINGLE)
    """Of the narrowest dtype that each side computes in."""
    has_shadow: tuple[bool, bool] = (True, True)
    excuses: dict[str, Excuse] = field(default_factory=dict)
    taken: Excuse | None = None
    """The largest that has been needed."""
    worst_ratio: float = 0.0

    @property
    def level(self) -> float:
        """The relative size of the roundings in the shadows."""
        exact = _EXACT if max(self.units) >= SINGLE else _EXACT_IN_FLOAT64
        return max(exact, self.taken.level if self.taken else 0)

    def offer(self, level: float, reason: str, source: str | None = None) -> None:
        if reason not in self.excuses or self.excuses[reason].level < level:
            self.excuses[reason] = Excuse(level, reason, source)

    def wrong(self, compared: Sequence[Compared], is_sensitive: bool = False) -> list[Compared]:
        """Those that differ. An excuse is taken only if it is needed, and then holds for the rest of the run."""
        larger = sorted(
            (each for each in self.excuses.values() if each.level > self.level), key=lambda each: each.level
        )
        for excuse in [None, *larger]:
            ratios = self.ratios(compared, excuse.level if excuse else self.level, is_sensitive)
            if max(ratios, default=0) <= 1:
                self.taken, self.worst_ratio = excuse or self.taken, max([self.worst_ratio, *ratios])
                break
        return [each for each, ratio in zip(compared, ratios, strict=True) if ratio > 1]

    def fits(self, compared: Sequence[Compared]) -> bool:
        """For a hypothesis, under every excuse up to float32's rounding."""
        return max(self.ratios(compared, max(self.level, SINGLE * (max(self.units) >= SINGLE))), default=0) <= 1

    def ratios(self, compared: Sequence[Compared], level: float, is_sensitive: bool = False) -> list[float]:
        """Distance over allowance. `is_sensitive` is for what Adam has divided by the size of a gradient."""
        safety = 4 if level > 1e-4 else 64 if is_sensitive else 8
        sizes = [max(each.size(0), each.size(1)) for each in compared]
        finite = [size for size in sizes if math.isfinite(size)]
        errors = [self._error(each, level) for each in compared]
        if all(self.has_shadow) and level <= SINGLE:
            # A real update is rounded with its weight, which says nothing about its shadow.
            caps = [
                math.sqrt(level) / 8 * size if 2 * level * each.carried > error else error
                for each, size, error in zip(compared, sizes, errors, strict=True)
            ]
            errors = list(map(min, errors, caps))
        # The error of a few numbers is luck.
        usual = statistics.median_low([error / size for error, size in zip(errors, sizes, strict=True) if size] or [0])
        # A gradient that is zero in exact arithmetic is noise, of a size that its neighbours set.
        floor = min(level, SINGLE) * max(finite, default=0)
        ratios = []
        for each, size, error in zip(compared, sizes, errors, strict=True):
            allowance = safety * (max(error, usual * size) + level * size + floor) + 2.0**-48 * each.carried
            apart = norm(each.shadow(1) - each.shadow(0))
            ratios.append(0.0 if not apart else apart / allowance if 0 < allowance < math.inf else math.inf)
        return ratios

    def _error(self, compared: Compared, level: float) -> float:
        """What roundings of the size `level` would do to it, by what each side's own roundings have done."""
        units = [self.units[origin] for origin in compared.origins]
        roundings = [compared.error(side) / units[side] for side in (0, 1)]
        roundings = [each if math.isfinite(each) else 0.0 for each in roundings]
        for side in (0, 1):
            if not self.has_shadow[compared.origins[side]]:
                usual = _UNSHADOWED * compared.size(side) + compared.carried * SINGLE / units[side]
                roundings[side] = max(2 * roundings[1 - side], usual)
        return sum(count * min(level, unit) for count, unit in zip(roundings, units, strict=True))
