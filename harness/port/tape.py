"""The reference's step, recorded, and how much rounding moves each recorded tensor."""

import math
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.ops.arrays import HostArray

from .measure import UNIT, distance, magnitude
from .passes import INPUT, OUTPUT, Batch, Call, Dropout, Pass, Point, Side, Trace

SAFETY = 8.0
"""An allowance is this many times the measured effect of rounding."""
FLOAT32_NUDGE = 32 * UNIT
"""Stands for the rounding of a kernel where no float64 run shows it."""
FLOAT64_NUDGE = 2 * UNIT
"""Stands for a constant that a float64 kernel keeps in float32."""
TABLE_NUDGE = 64 * UNIT
"""Stands for the rounding in a table that a model computed in float32 when it was built."""
_NEAR_ZERO = 1e-20
_MOST_CANCELLATION = 1000.0


@dataclass
class Tape:
    side: Side
    weights: Mapping[str, HostArray]
    batch: Batch
    linked: Container[str]
    stateless: Container[str]
    seeded: Collection[int]
    is_float64: bool = False
    """Both sides of the comparison run in float64."""
    trace: Trace = field(default_factory=Trace)
    values: dict[Point, HostArray | None] = field(default_factory=dict)
    """In the order in which they came. None for a gradient that was needed and never came."""
    calls: dict[Point, Call] = field(default_factory=dict)
    gaps: dict[Point | str | Dropout, float] = field(default_factory=dict)
    """The effect of rounding on each point and dropout, and by name on each weight's gradient or new value."""
    _floor: float = 0.0
    _nudges: int = 0

    def value(self, point: Point) -> HostArray:
        value = self.values[point]
        assert value is not None, "only a gradient can be missing"
        return value

    def record(self) -> "Tape":
        self.trace = _Recorder(self.side, self).run(self.weights, self.batch)
        # A gradient that is truly zero comes out as the rounding of its neighbours.
        largest = max(map(magnitude, self.trace.gradients.values()), default=0.0)
        self._floor = largest * (1e-12 if self.is_float64 else UNIT)
        return self

    def allowance(self, key: Point | str | Dropout, expected: HostArray | None) -> float:
        is_gradient = key.is_gradient if isinstance(key, Point) else key not in self.trace.buffers
        size = 0.0 if expected is None else magnitude(expected)
        if not (self.is_float64 or is_gradient):
            # A textbook formula such as exp(x) - 1 rounds a small result at the size of 1.
            size = max(size, min(1.0, _MOST_CANCELLATION * size))
        return SAFETY * max(self.gaps.get(key, 0.0), UNIT * size, self._floor * is_gradient)

    def measure_float32(self, narrow: Side, tables: Collection[str]) -> bool:
        """Run each stretch again in float32, from the recorded inputs. False if that cannot be done."""
        rng = np.random.default_rng(0)
        weights = dict(self.weights) | {name: _nudged_table(self.weights[name], rng) for name in tables}
        return self._measure(_Gauge(narrow, self), weights)

    def measure_nudges(self, tables: Collection[str] = (), at_kinks: bool = False) -> None:
        """Run each stretch from inputs nudged one way, then the other, so that near ties fall both ways.

        With `at_kinks`, exact zeros move too: at a kink, any gradient between the one-sided ones is right.
        """
        size = FLOAT64_NUDGE if self.is_float64 else FLOAT32_NUDGE
        self._nudges += 1
        for nudge in (size, -size):
            gauge = _Gauge(self.side, self, nudge, self._nudges, at_kinks)
            weights = {
                name: _nudged_table(value, gauge.rng) if name in tables else gauge.nudged(value)
                for name, value in self.weights.items()
            }
            self._measure(gauge, weights)

    def _measure(self, gauge: "_Gauge", weights: Mapping[str, HostArray]) -> bool:
        trace = gauge.run(weights, self.batch)
        for ours, theirs in ((self.trace.gradients, trace.gradients), (self.trace.buffers, trace.buffers)):
            for name in ours.keys() & theirs.keys():
                self.widen(name, distance(theirs[name], ours[name]))
        for event, again in zip(self.trace.dropouts, trace.dropouts, strict=False):
            if event.effect is not None and again.effect is not None:
                self.widen(event, abs(again.effect - event.effect))
        return trace.error is None

    def widen(self, key: Point | str | Dropout, gap: float) -> None:
        if math.isfinite(gap):
            self.gaps[key] = max(self.gaps.get(key, 0.0), gap)


def _nudged_table(values: HostArray, rng: np.random.Generator) -> HostArray:
    """Round numbers, as in a mask, carry no rounding."""
    factors = 1 + TABLE_NUDGE * rng.standard_normal(values.shape)
    return np.where(values == np.round(values, 2), values, values * factors)


class _OnTape(Pass):
    def __init__(self, side: Side, tape: Tape) -> None:
        super().__init__(side, tape.seeded)
        self.tape = tape

    def watches(self, call: Call, is_output: bool) -> bool:
        return call.layer.path in self.tape.linked or call.layer.path in self.tape.stateless


class _Recorder(_OnTape):
    def expect_gradient(self, point: Point) -> None:
        self.tape.values[point] = None

    def see(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        is_seed = point.is_gradient and point.path == OUTPUT and self.side.loss is None and value.size > 1
        if is_seed:
            value = np.random.default_rng(point.position).standard_normal(value.shape, np.float32).astype(value.dtype)
        self.tape.values[point], self.tape.calls[point] = value, call
        return value if is_seed else None


class _Gauge(_OnTape):
    def __init__(self, side: Side, tape: Tape, nudge: float = 0.0, seed: int = 0, at_kinks: bool = False) -> None:
        super().__init__(side, tape)
        self.rng, self._nudge, self._at_kinks = np.random.default_rng(seed), nudge, at_kinks

    def nudged(self, values: HostArray) -> HostArray:
        if not self._nudge or values.dtype.kind != "f":
            return values
        moved = values * (1 + self._nudge * self.rng.standard_normal(values.shape, np.float32).astype(np.float64))
        # A mask's ones must stay ones.
        return np.where(values == np.round(values), values, moved)

    def see(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        expected = self.tape.values.get(point)
        if expected is None or expected.shape != value.shape:
            return None
        if not (point.is_gradient and point.path == OUTPUT and self.side.loss is None):
            self.tape.widen(point, distance(value, expected))
        # A stateless layer may have no counterpart, so the stretch around it is measured whole.
        is_cut = point.path in self.tape.linked or point.path in (INPUT, OUTPUT)
        if self._at_kinks and point.is_output and not point.is_gradient and expected.dtype.kind == "f":
            expected = np.where(expected == 0, np.asarray(self._nudge * _NEAR_ZERO, expected.dtype), expected)
        return self.nudged(expected) if is_cut else None
