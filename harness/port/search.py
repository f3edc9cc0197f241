"""Tell, by experiment, the differences that matter from code that is only arranged otherwise.

Inner tensors may differ in a correct port: a scale moves across a linear layer, or pooling comes before
ReLU. So the port first runs with no difference corrected, and if its results agree, it is right.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from harness.compare.pairing import Pairing
from harness.compare.settings import differences
from harness.compare.units import is_within
from harness.ops.arrays import HostArray

from . import mismatches
from .alternatives import alternatives
from .links import link_layers
from .measure import UNIT, distance, magnitude
from .mismatches import Mismatch
from .passes import LOSS, OUTPUT, Batch, Point, Side, Trace
from .replay import Observation, Policy, Replay, Wiring
from .tape import Tape

_FEW = 8
_MOST_RELEASES = 12
"""Experiments a step that may turn out to show a real difference. Later ones are reported untested."""
_MOST_DOUBTS = 2
"""Differences that another pairing may fail to explain, before the pairing is taken as it is."""


@dataclass
class Outcome:
    replay: Replay
    forward: list[Observation]
    backward: list[Observation] = field(default_factory=list)
    gradients: list[Mismatch] = field(default_factory=list)
    judged_gradients: bool = True

    @property
    def is_clean(self) -> bool:
        return not (self.forward or self.backward or self.gradients) and self.replay.trace.error is None


@dataclass
class Search:
    """One step of the port, run as often as it takes."""

    tape: Tape
    port: Side
    batch: Batch
    base: Mapping[str, HostArray]
    """The port's own weights, for those that have no counterpart."""
    surveys: tuple[Trace, Trace]
    pairing: Pairing
    wiring: Wiring
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._adopt(self.pairing)

    def _adopt(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.wiring = replace(self.wiring, links=link_layers(*self.surveys, pairing.matches))
        self.weights = {**self.base, **pairing.convert(self.tape.weights, self.base)}

    def _replay(self, policy: Policy, backward: bool = False, reaches_every_point: bool = False) -> Replay:
        replay = Replay(self.port, self.tape, self.wiring, policy)
        replay.reaches_every_point = reaches_every_point
        replay.run(self.weights, self.batch, backward)
        return replay

    def run(self, doubts_pairing: bool) -> Outcome:
        replay = self._replay(_never, backward=True)
        if any(map(self._may_be_rounding, replay.differing(False))):
            self.tape.measure_nudges()
            replay = self._replay(_never, backward=True)
        is_clean = _is_forward_clean(replay)
        if self._rewire(replay):
            return self.run(doubts_pairing)
        if doubts_pairing and not (is_clean and self._is_backward_clean(replay, ())):
            if replay.differing(False):
                self._repair()
            if is_clean and not self.notes:
                self._repair_by_gradients(replay, ())
            if self.notes:
                return self.run(doubts_pairing=False)
        if is_clean:
            return self._behind_zeros(replay) or self._backward(replay, [])
        forward = self._forward()
        forced = {seen.point for seen in forward}
        replay = self._containing(forced, {point[:2] for point in forced})
        if not all(map(self._is_contained, forward)):
            return Outcome(replay, forward, judged_gradients=False)
        if doubts_pairing:
            self._repair_by_gradients(replay, {point[:2] for point in forced})
            if self.notes:
                return self.run(doubts_pairing=False)
        return self._backward(replay, forward)

    def _may_be_rounding(self, seen: Observation) -> bool:
        """One measurement of rounding can be small by luck: for a few numbers, or for a norm of a constant."""
        source = self.tape.values.get(seen.point._replace(is_output=False, position=0)) if seen.is_inside else None
        if source is not None and seen.error < UNIT * magnitude(source):
            return True
        return seen.is_firm and self.tape.value(seen.point).size < _FEW

    def _rewire(self, replay: Replay) -> bool:
        """Whether the port is better read with its resized layers skipped, or its repeated calls in another order."""
        before = self.wiring
        if replay.resized and not before.skips_resized:
            self._prefer(replace(self.wiring, skips_resized=True), self._replay(_always))
        if not before.reorders and any(
            seen.point.occurrence and not seen.is_inside for seen in replay.differing(False)
        ):
            self._prefer(replace(self.wiring, reorders=True), self._replay(_always))
        return self.wiring is not before

    def _prefer(self, wiring: Wiring, replay: Replay) -> Replay:
        """Take this wiring if it accounts for the port with fewer faults than the replay, which corrects them all."""
        current, self.wiring = self.wiring, wiring
        if _faults(tried := self._replay(_always)) < _faults(replay):
            return tried
        self.wiring = current
        return replay

    def feeds(self, source: Observation, seen: Observation) -> bool:
        """Whether the port's tensor at `seen` depends on the result of that layer, other than through later layers."""
        replay = Replay(self.port, self.tape, self.wiring, _always)
        replay.shaken = source.point
        replay.run(self.weights, self.batch, backward=False)
        after = replay.observations.get(seen.point)
        return after is None or distance(after.value, seen.value) > seen.allowance

    def _behind_zeros(self, replay: Replay) -> Outcome | None:
        """A layer whose weights start at zero hides a wrong input from the outputs, but not from its gradient."""
        if not replay.differing(False) or not self._wrong_gradients(replay, ()):
            return None
        corrected = self._replay(lambda seen: not seen.point.is_gradient, backward=True)
        return Outcome(corrected, _forced(corrected)) if self._is_backward_clean(corrected, ()) else None

    def _containing(self, forced: Collection[Point], faulty: Collection[tuple[str, int]]) -> Replay:
        """A replay that corrects these forward points, and the gradients that these calls pass back."""

        def policy(seen: Observation) -> bool:
            point = seen.point
            if point.is_gradient and point.path == OUTPUT:
                return (LOSS, 0) in faulty
            return point in forced or (point.is_gradient and seen.is_inside and point[:2] in faulty)

        return self._replay(policy, backward=True)

    def _is_contained(self, seen: Observation) -> bool:
        """Whether the wrong gradient that follows from this difference can be corrected at once."""
        in_place = seen.point.path in self.tape.side.in_place or seen.call.layer.path in self.port.in_place
        return seen.is_inside and seen.layout is not None and not in_place

    def _forward(self) -> list[Observation]:
        """The forward differences that reach the outputs, each from corrected inputs."""
        replay = self._replay(_always)
        if len(replay.differing(False)) > 1:
            # A wrong tensor may also run down a skip connection.
            replay = self._prefer(replace(self.wiring, spreads=True), replay)
        confirmed: set[Point] = set()
        while len(confirmed) < _MOST_RELEASES:
            doubtful = [seen for seen in _forced(replay) if self._is_doubtful(seen) and seen.point not in confirmed]
            if not doubtful:
                break
            released = self._without(replay, doubtful[0].point)
            if released is None:
                confirmed.add(doubtful[0].point)
            replay = released or replay
        return _forced(replay)

    def _is_doubtful(self, seen: Observation) -> bool:
        return not (seen.is_firm or seen.is_final)

    def _without(self, baseline: Replay, point: Point) -> Replay | None:
        """The replay with this difference left uncorrected, if the outputs are no worse for it."""

        def is_as_before(seen: Observation) -> bool:
            before = baseline.observations.get(seen.point)
            return before is not None and before.is_forced and math.isclose(before.error, seen.error, rel_tol=1e-9)

        replay = self._replay(lambda seen: seen.point != point and is_as_before(seen))
        spoiled = any(seen.is_final and not seen.is_forced for seen in replay.differing(False))
        return None if spoiled or not replay.trace.finished_forward else replay

    def _repair(self) -> None:
        """Where shapes and names left the pairing open, keep the reading under which more tensors agree."""
        replay, unexplained = self._replay(_always), set[Point]()
        while len(unexplained) < _MOST_DOUBTS:
            suspects = [seen for seen in replay.differing(False) if seen.point not in unexplained]
            suspects = [seen for seen in suspects if not seen.is_firm and not self._has_other_settings(seen)]
            if not suspects or (self.notes and _is_forward_clean(self._replay(_never))):
                return
            current, suspect = self.pairing, suspects[0]
            # If a layer's input and its maths both differ, work may have moved into it, and correcting spoils it.
            has_moved = {seen.is_inside for seen in suspects if seen.call is suspect.call} == {True, False}
            free = _agreeing(self._replay(_never)) if has_moved else 0
            for alternative, said in alternatives(current, self._latest_match(suspect)):
                self._adopt(alternative)
                tried = self._replay(_always)
                if _agreeing(tried) > _agreeing(replay) or (has_moved and _agreeing(self._replay(_never)) > free):
                    replay = tried
                    self.notes.append(f"found by experiment: {said}")
                    break
            else:
                self._adopt(current)
                unexplained.add(suspects[0].point)

    def _repair_by_gradients(self, replay: Replay, faulty: Collection[tuple[str, int]]) -> None:
        """Weights that start out equal, such as layer scales, are told apart only by their gradients."""
        wrong, doubts = self._wrong_gradients(replay, faulty), 0
        while doubts < min(len(wrong), _MOST_DOUBTS):
            current, match = self.pairing, wrong[doubts].pair.match
            options = alternatives(current, current.matches.index(match)) if match in current.matches else ()
            for self.pairing, said in options:
                converted = self.pairing.convert(self.tape.weights, self.base)
                is_same_run = all(np.array_equal(value, self.weights[name]) for name, value in converted.items())
                if is_same_run and len(left := self._wrong_gradients(replay, faulty)) < len(wrong):
                    wrong = left
                    self.notes.append(f"found by experiment: {said}")
                    break
            else:
                self.pairing, doubts = current, doubts + 1
        self._adopt(self.pairing)

    def _has_other_settings(self, seen: Observation) -> bool:
        ours = self.tape.calls[seen.point].layer.settings
        return seen.is_inside and bool(set(differences(ours, seen.call.layer.settings)) - {"batch_first"})

    def _latest_match(self, seen: Observation) -> int:
        """The last match whose layer had started when the reference reached this point."""
        started = {call.layer.path: call.number for call in reversed(self.tape.trace.calls)}
        reached = self.tape.calls[seen.point].number
        latest = number = 0
        for index, (unit, _) in enumerate(self.pairing.matches):
            number = started.get(unit.layer.path, number)
            if number < reached or (seen.is_inside and is_within(unit.path, seen.point.path)):
                latest = index
        return latest

    def _wrong_gradients(self, replay: Replay, faulty: Collection[tuple[str, int]]) -> list[Mismatch]:
        compared = mismatches.gradients(self.tape, replay.trace, self.pairing, {path for path, _ in faulty})
        return [mismatch for mismatch in compared if mismatch.ratio > 1]

    def _is_backward_clean(self, replay: Replay, faulty: Collection[tuple[str, int]]) -> bool:
        if replay.trace.error is not None or not self.tape.side.has_backward:
            return True
        # Correcting what a faulty layer passes back would also erase a slip in the gradient that it got.
        erased = [seen for seen in replay.differing(True) if seen.point[:2] in faulty and not seen.is_inside]
        finals = [seen for seen in replay.differing(True) if seen.is_final]
        return not (erased or finals or self._wrong_gradients(replay, faulty))

    def _backward(self, replay: Replay, forward: list[Observation]) -> Outcome:
        forced = {seen.point for seen in forward}
        faulty = {point[:2] for point in forced}
        if self._is_backward_clean(replay, faulty):
            return Outcome(replay, forward)
        self.tape.measure_nudges(at_kinks=True)
        if self._is_backward_clean(replay := self._containing(forced, faulty), faulty):
            return Outcome(replay, forward)
        replay = self._replay(lambda seen: seen.point in forced or seen.point.is_gradient, True, True)
        gradients = self._wrong_gradients(replay, faulty)
        backward = [
            seen
            for seen in replay.differing(True)
            if not (seen.point[:2] in faulty and seen.is_inside)
            and not (seen.point.path == OUTPUT and (LOSS, 0) in faulty)
        ]
        inside = [seen for seen in backward if seen.is_inside]
        layers = {seen.point[:2] for seen in inside} | {(wrong.pair.match[0].layer.path, 0) for wrong in gradients}
        # Gradients may take other routes between layers, if they add up to the same in the end.
        if (
            layers
            and inside != backward
            and self._is_backward_clean(self._containing(forced, faulty | layers), faulty | layers)
        ):
            backward = inside
        return Outcome(replay, forward, backward, gradients)


def _never(seen: Observation) -> bool:
    return False


def _always(seen: Observation) -> bool:
    return True


def _forced(replay: Replay) -> list[Observation]:
    return [seen for seen in replay.differing(False) if seen.is_forced]


def _faults(replay: Replay) -> tuple[bool, int]:
    places = {(seen.call, seen.is_inside and seen.call not in replay.resized) for seen in replay.differing(False)}
    return not replay.trace.finished_forward, len(places)


def _agreeing(replay: Replay) -> int:
    return sum(not seen.differs for seen in replay.observations.values())


def _is_forward_clean(replay: Replay) -> bool:
    return replay.trace.finished_forward and not any(seen.is_final or seen.is_firm for seen in replay.differing(False))
