"""Run the port against the reference's tape: compare at each linked point, then go on from the tape."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from harness.adapter.models import Layer
from harness.compare.settings import differences
from harness.ops.arrays import HostArray

from .links import Links
from .measure import Layout, distance, magnitude, nearest_layout, ratio
from .passes import INPUT, LOSS, OUTPUT, Call, Pass, Point, Side
from .tape import Tape

REWRITE_RATIO = 1000.0
"""Code that is arranged otherwise differs by far more than this many allowances, or not at all."""
_SUBTLE = ("eps", "approximate")
"""A slip in one of these settings can hide below float32's rounding, but not below float64's."""
_SHARPER = 1e-4


@dataclass(eq=False)
class Observation:
    point: Point
    """In the reference's names."""
    call: Call
    """Of the port."""
    error: float
    allowance: float
    layout: Layout | None
    value: HostArray | None = None
    """The port's, kept where it differs."""
    is_forced: bool = False
    is_firm: bool = False
    """A difference that no other arrangement of correct code could give."""

    @property
    def differs(self) -> bool:
        return self.error > self.allowance

    @property
    def ratio(self) -> float:
        return ratio(self.error, self.allowance)

    @property
    def is_inside(self) -> bool:
        """Whether the tensor comes from the layer itself, not from the code that leads to the point."""
        return self.point.path not in (INPUT, OUTPUT) and self.point.is_output != self.point.is_gradient

    @property
    def is_final(self) -> bool:
        return self.point.path in (INPUT, LOSS) or (self.point.path == OUTPUT and not self.point.is_gradient)


Policy: TypeAlias = Callable[[Observation], bool]
"""Whether the port goes on from the tape at a point where it differs. Where it agrees, it always does."""


@dataclass(frozen=True)
class Wiring:
    links: Links
    stateless: set[str]
    outputs: dict[int, int]
    same_inputs: bool
    """Both sides get the very same arrays, so their outputs must be laid out alike too."""
    spreads: bool = False
    """A corrected input is corrected for its other users too."""
    skips_resized: bool = False
    """A layer that gets an input of another size, such as a packed sequence, counts as code between layers."""
    reorders: bool = False
    """A layer that is called several times may get its inputs in another order."""


class Replay(Pass):
    def __init__(self, side: Side, tape: Tape, wiring: Wiring, policy: Policy) -> None:
        super().__init__(side, wiring.outputs)
        self.tape, self.wiring, self.stateless = tape, wiring, wiring.stateless
        self.observations: dict[Point, Observation] = {}
        self.resized: list[Call] = []
        """The calls whose input has another size than the reference's."""
        self.shaken: Point | None = None
        """A point to disturb, to see what depends on it."""
        self._policy = policy
        self._seen: dict[Point, Observation] = {}
        """The forward observations, by the port's points."""
        self._occurrences: dict[Call, Point] = {}
        self._partners: dict[Call, list[Observation]] = {}
        self._free = {
            point: magnitude(value)
            for point, value in tape.values.items()
            if value is not None and point.path in tape.stateless and point[2:] == (False, 0, False)
        }

    def differing(self, gradients: bool) -> list[Observation]:
        return [seen for seen in self.observations.values() if seen.differs and seen.point.is_gradient == gradients]

    def watches(self, call: Call, is_output: bool) -> bool:
        if call.layer.path in self.stateless:
            return not is_output or bool(self._partners.get(call))
        return call.layer.path in self.wiring.links

    def corrects_source(self, point: Point) -> bool:
        return self.wiring.spreads and not point.is_output and self._seen[point].differs

    def see(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        if point.is_gradient:
            return self._see_backward(call, point, value)
        if point.path == INPUT:
            self._see_input(call, point, value)
            return None
        if point.path in self.stateless and not point.is_output:
            if not point.position:
                self._partners[call] = self._with_input(call, value)
            return None
        target = self._target(call, point, value)
        expected = None if target is None else self.tape.values.get(target)
        if (
            target is None
            or expected is None
            or (point.position and point.path != OUTPUT and expected.size != value.size)
        ):
            return None
        if not point.is_output and expected.size != value.size:
            self.resized.append(call)
        if self.wiring.skips_resized and call in self.resized:
            return None
        seen = self._seen[point] = self._judge(call, target, value, expected)
        goes_on = self._note(seen, value)
        if self.shaken is not None and target.is_output and target[:2] == self.shaken[:2] and value.dtype.kind == "f":
            return value + np.random.default_rng(0).standard_normal(value.shape)
        if not goes_on:
            return None
        if seen.layout is not None:
            return seen.layout.apply(expected)
        # Only a layer's own result can be swapped for one of another size.
        return expected if point.is_output else None

    def _note(self, seen: Observation, value: HostArray) -> bool:
        """Keep the observation, and say whether to go on from the tape."""
        self.observations[seen.point] = seen
        if seen.differs:
            seen.value, seen.is_forced = value, self._policy(seen)
        return seen.is_forced or not seen.differs

    def _judge(self, call: Call, target: Point, value: HostArray, expected: HostArray) -> Observation:
        layout = nearest_layout(expected, value)
        error = math.inf if layout is None else distance(value, layout.apply(expected))
        seen = Observation(target, call, error, self.tape.allowance(target, expected), layout)
        must_match = target.path == OUTPUT and self.wiring.same_inputs and value.size > 1
        if must_match and layout is not None and (layout.is_permuted or value.shape != expected.shape):
            seen.error = math.inf
        seen.is_firm = seen.ratio <= REWRITE_RATIO
        unlike = differences(self.tape.calls[target].layer.settings, call.layer.settings)
        if target.is_output and any(name in unlike for name in _SUBTLE):
            seen.allowance *= _SHARPER
            seen.is_firm = True
        return seen

    def _target(self, call: Call, point: Point, value: HostArray) -> Point | None:
        if point.path == LOSS:
            return point
        if point.path == OUTPUT:
            position = self.wiring.outputs.get(point.position)
            return None if position is None else point._replace(position=position)
        if point.path in self.wiring.links:
            target = point._replace(path=self.wiring.links[point.path])
            if self.wiring.reorders and not (point.is_output or point.position):
                self._occurrences[call] = self._same_input(call, target, value)
            return target._replace(occurrence=self._occurrences.get(call, target).occurrence)
        return None if point.position else self._stateless_target(call, value)

    def _same_input(self, call: Call, target: Point, value: HostArray) -> Point:
        """Of the reference's calls of this layer that are still free: one with this input, else the first."""
        taken, size = set(self._occurrences.values()), magnitude(value)
        inputs = (target._replace(occurrence=count) for count in itertools.count())
        free = [point for point in itertools.takewhile(self.tape.values.__contains__, inputs) if point not in taken]
        for point in free:
            expected = self.tape.value(point)
            is_near = math.isclose(size, magnitude(expected), rel_tol=1e-3)
            if is_near and not self._judge(call, point, value, expected).differs:
                return point
        return free[0] if free else target

    def _with_input(self, call: Call, value: HostArray) -> list[Observation]:
        """The inputs of the reference's stateless layers that are still free, and equal this one."""
        size = magnitude(value)
        near = [point for point, other in self._free.items() if math.isclose(size, other, rel_tol=1e-3)]
        judged = [self._judge(call, point, value, self.tape.value(point)) for point in near]
        return [seen for seen in judged if not seen.differs]

    def _stateless_target(self, call: Call, value: HostArray) -> Point | None:
        """Of the reference's layers with the same input: one with the same output, else one of the same sort."""
        akin = None
        for source in self._partners[call]:
            target = source.point._replace(is_output=True)
            expected = self.tape.values.get(target)
            if expected is None:
                continue
            if not self._judge(call, target, value, expected).differs:
                akin = source
                break
            keep_size = self.tape.value(source.point).size == expected.size == value.size
            if akin is None and (keep_size or _is_akin(self.tape.calls[target].layer, call.layer)):
                akin = source
        if akin is None:
            return None
        self._free.pop(akin.point, None)
        self._seen[call.point(False)] = self.observations[akin.point] = akin
        return akin.point._replace(is_output=True)

    def _see_input(self, call: Call, point: Point, value: HostArray) -> None:
        expected = self.tape.values.get(point)
        if expected is not None and not (seen := self._judge(call, point, value, expected)).differs:
            self._seen[point] = seen

    def _see_backward(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        forward = self._seen.get(point._replace(is_gradient=False))
        if forward is None or forward.layout is None or (forward.differs and not forward.is_forced):
            return None
        target = forward.point.gradient
        if target not in self.tape.values:
            return None
        recorded = self.tape.values[target]
        expected = np.zeros_like(value) if recorded is None else forward.layout.apply(recorded)
        if point.path == OUTPUT and self.side.loss is None:
            return expected
        seen = Observation(
            target, call, distance(value, expected), self.tape.allowance(target, recorded), forward.layout
        )
        return expected if self._note(seen, value) else None


def _is_akin(ours: Layer, theirs: Layer) -> bool:
    return ours.title == theirs.title or ours.op == theirs.op != "" or ("pool" in ours.op and "pool" in theirs.op)
