"""Places the differences of the maths. After each, the port goes on from the reference's value, to show the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from harness.compare import Mismatch, differences, maths_finding
from harness.compare.causes import by_settings, cause_of, is_inside
from harness.compare.findings import NAMES, ends_of
from harness.compare.layouts import nearest_layout
from harness.compare.matching import by_sums
from harness.compare.placing import Origin, place
from harness.ops.arrays import HostArray
from harness.results import Finding

from .alternatives import alternatives
from .outcomes import Outcome
from .passes import How, Keeping, still_random
from .runs import Outcomes, Runs, Traces
from .wording import both, node_name

ROOM = 2 * 10**7
"""The elements of one trace that are kept whole unasked."""
_LARGE = 3 * 10**7
"""A pass that computes more elements is not repeated to look behind a difference."""
_MOST_ROUNDS, _MOST_READINGS = 8, 32
_SUBTLE = ("eps", "approximate")


def forward_differences(found: list[Mismatch], has_loss: bool) -> list[Mismatch]:
    """With a loss, the outputs count only through it."""
    return [each for each in found if each.kind == ("loss" if has_loss else "output")]


def beyond_constants(found: list[Mismatch]) -> list[Mismatch]:
    return [each for each in found if not each.is_slight]


@dataclass
class Placed:
    origin: Origin
    outcomes: Outcomes
    traces: Traces
    found: list[Mismatch]


@dataclass
class Slips:
    runs: Runs
    how: How
    stored: str = "float32"
    takes_slight: bool = False
    """It also places what a stored constant could explain."""
    notes: list[str] = field(default_factory=list)
    last: Outcomes | None = None
    """The passes behind the last correction, if their forward results agree."""

    def __post_init__(self) -> None:
        self.how = replace(self.how, judges=False, keeps_real=False)
        self._has_loss = self.runs.sides[0].loss is not None
        self._forward = replace(self.how, backward=False)
        self._traced: Outcome | None = None

    def _place(self, how: How, ours: Outcome, corrections: dict[int, HostArray]) -> Placed:
        outcomes = ours, self.runs.one(1, how, Keeping(room=ROOM, corrections=corrections))
        traces = self.runs.traces(outcomes)
        found = differences(*traces, self.stored)
        found = (
            [each for each in found if each.kind == "gradient"]
            if how.backward
            else forward_differences(found, self._has_loss)
        )
        found = found if self.takes_slight and not beyond_constants(found) else beyond_constants(found)
        ends = ends_of(*traces, found)
        if outcomes[1].error is not None:
            last = [number for number, value in traces[1].values.items() if value.op][-1:]
            ends = [each.value for each in ours.outputs.values() if each.value is not None], last
            found = [Mismatch("output", "output", np.inf, np.inf)]
        return Placed(place(*traces, ends, how.backward), outcomes, traces, found)

    def _completed(self, placed: Placed, how: How, corrections: dict[int, HostArray]) -> Placed:
        """Runs a side again if whole tensors that help to name the slip were not kept."""
        for side, stretch in enumerate(placed.origin.sides):
            if missing := frozenset(each for each in stretch.wanted if stretch.trace.values[each].shadow is None):
                again = self.runs.one(side, how, Keeping(missing, 0, corrections if side else {}, only_kept=True))
                for number in missing & again.values.keys():
                    value, other = stretch.trace.values[number], again.values[number]
                    value.shadow, value.operands = other.shadow, other.operands
        return placed

    def _reference(self) -> Outcome:
        self._traced = self._traced or self.runs.one(0, self._forward, Keeping(room=ROOM))
        return self._traced

    def first(self) -> Placed:
        return self._completed(self._place(self._forward, self._reference(), {}), self._forward, {})

    def require_repeatable(self, placed: Placed, earlier: Outcomes) -> None:
        for side, first, again in zip(self.runs.sides, earlier, placed.outcomes, strict=True):
            pairs = (
                (seen.array, again.outputs[label].array)
                for label, seen in first.outputs.items()
                if label in again.outputs
            )
            if not all(
                one.shape == other.shape and np.allclose(one, other, 1e-5, 1e-9, equal_nan=True) for one, other in pairs
            ):
                raise still_random(side)

    def better_pairing(self, placed: Placed) -> tuple[Runs, str] | None:
        """Where shapes and names left the pairing open, a reading under which more values agree."""
        cause = cause_of(placed.origin, NAMES)
        stretch, runs = placed.origin.reference, self.runs
        if not runs.copies or stretch.first is None or (cause and cause.key == "settings" and is_inside(placed.origin)):
            return None
        read = {value.name: value.id for value in stretch.trace.values.values() if value.name}
        reached = stretch.reader.id if stretch.reader and is_inside(placed.origin) else stretch.first.id
        reached = max(reached, stretch.leaving.id if stretch.leaving else 0)
        started = [
            at
            for at, (unit, _) in enumerate(runs.pairing.matches)
            if read.get(unit.main.weight.name, np.inf) <= reached
        ]
        best, tried = _agreeing(placed.traces), 0
        for pairing, said in alternatives(runs.pairing, max(started, default=0)):
            other = replace(runs, pairing=pairing)
            if (tried := tried + 1) > (2 if _is_large(placed) else _MOST_READINGS):
                break
            outcomes = placed.outcomes[0], other.one(1, self._forward, Keeping())
            traces = other.traces(outcomes)
            is_clean = not beyond_constants(forward_differences(differences(*traces), self._has_loss))
            if outcomes[1].error is None and (is_clean or _agreeing(traces) > best):
                return other, said
        return None

    def forward(self, placed: Placed) -> list[Finding]:
        found, corrections = dict[int, Finding](), dict[int, HostArray]()
        for _ in range(_MOST_ROUNDS):
            finding, first = maths_finding(placed.origin, placed.found, self.runs.step), placed.origin.other.first
            # A correction that did not take leaves a difference that has no cause.
            if found and not finding.cause:
                break
            found[placed.origin.other.cleared] = finding
            correction = _correction(placed.origin)
            is_worth = not _is_large(placed) or (finding.variant == "blind_queries" and self._has_loss)
            if correction is None or not is_worth or correction[0] in corrections or first is None:
                break
            corrections[correction[0]] = correction[1]
            placed = self._place(self._forward, placed.outcomes[0], corrections)
            if not placed.found:
                self.last = placed.outcomes
                break
            # A small slip before this one may show only now.
            if placed.origin.other.cleared in found or placed.outcomes[1].error is not None:
                break
            placed = self._completed(placed, self._forward, corrections)
        if self.last is None:
            self.notes.append("the forward pass may differ in more places, which show once these are mended")
        findings = [found[number] for number in sorted(found)]
        # Padded positions differ in many a right port, and the loss does not read them.
        return [each for each in findings if each.variant != "blind_queries" or not self._has_loss] or findings

    def backward(self) -> Placed:
        ours = self.runs.one(0, self.how, Keeping(room=ROOM))
        return self._completed(self._place(self.how, ours, {}), self.how, {})


def subtle_settings(runs: Runs) -> Iterator[Finding]:
    """An epsilon may move the results by less than a stored constant does."""
    for ours, theirs in dict.fromkeys((ours.layer, theirs.layer) for ours, theirs in runs.pairing.matches):
        ignored = tuple(name for name in ours.settings if name not in _SUBTLE)
        if ours.op == theirs.op and (cause := by_settings(ours, theirs, NAMES, ignored)):
            node, message = node_name(theirs), f"The maths differs in {both(ours, theirs)}: {cause.text}."
            finding = Finding(step=runs.step, node=node, op=ours.op or ours.title, phase="forward", tensor=node)
            finding.cause, finding.variant, finding.check = cause.text, cause.key, "maths"
            finding.message = message
            yield finding


def _agreeing(traces: Traces) -> int:
    ours, _ = by_sums(*traces, ((), ()))
    return sum(bool(traces[0].values[number].op) and traces[0].values[number].op != "view" for number in ours)


def _is_large(placed: Placed) -> bool:
    return sum(value.sums[0] for value in placed.traces[1].values.values() if value.op) > _LARGE


def _correction(origin: Origin) -> tuple[int, HostArray] | None:
    """The port's value at which the two sides should meet again, and the reference's for it."""
    ours, theirs = (side.leaving if is_inside(origin) else side.entering for side in origin.sides)
    if ours is None or theirs is None or ours.shadow is None or theirs.shadow is None or theirs.op in ("", "view"):
        return None
    if ours.shape == theirs.shape:
        return theirs.id, ours.shadow
    layout = nearest_layout(ours.shadow, theirs.shadow)
    return (theirs.id, np.ascontiguousarray(layout.apply(ours.shadow))) if layout else None
