"""Pairs two runs' weights by their starting values, and lines a run that resumes up with the step that it resumes."""

import functools
from dataclasses import dataclass, field

import numpy as np

from harness.compare.sizes import relative
from harness.ops.arrays import HostArray
from harness.ops.dtypes import BFLOAT16, FLOAT16
from harness.results import Finding
from harness.support.text import counted
from parity_recorder.meeting.events import Meeting

from .recording import Recording
from .rounding import SINGLE, Compared, norm
from .step import SIDES, Step, named, sites_of
from .weights import Match, held_by, mended, pairings

MOST_SEARCHED = 200
"""The steps that a run is taken on for, in search of the one that the other resumes."""
_PATIENCE = 5
_HALVES = FLOAT16, BFLOAT16


@dataclass
class Start:
    matches: list[Match]
    gaps: dict[Match, float] = field(default_factory=dict)
    """For each weight that is not equal: 0 < the unit of the dtype that it is the other's rounded to, or infinity."""
    offsets: tuple[int, int] = (0, 0)
    """The meetings at which the two are lined up."""
    is_bitwise: bool = False
    """A run that resumes does so from the very values that the other has there."""

    @property
    def unequal(self) -> list[Match]:
        """Buffers count where they are used, or changed."""
        return [match for match, gap in self.gaps.items() if gap == np.inf and not match.pieces[0].weight.is_buffer]

    @property
    def resumed(self) -> int | None:
        return None if not any(self.offsets) else int(self.offsets[0] > 0)


def paired(recordings: tuple[Recording, Recording]) -> Start:
    """Of the likely pairings, the one under which the fewest weights differ."""
    weights = [functools.lru_cache(4)(each.weight) for each in recordings]

    @functools.cache
    def gap(match: Match) -> float:
        return _gap(*(match.values(side, weights[side](match.name(side))) for side in (0, 1)))

    best = Start([])
    for matches in pairings(*(each.summary.models for each in recordings)):
        parameters = [match for match in matches if not match.pieces[0].weight.is_buffer]
        # If all differ, no other arrangement of them will agree.
        if any(gap(match) < np.inf for match in parameters) or len(parameters) < 8:
            buffers = [match for match in matches if match.pieces[0].weight.is_buffer]
            matches = [*mended(parameters, lambda match: gap(match) < np.inf), *buffers]
        start = Start(matches, {match: gap(match) for match in matches if gap(match)})
        if not best.matches or len(start.matches) - len(start.unequal) > len(best.matches) - len(best.unequal):
            best = start
        if not start.unequal or all(match.name(0) == match.name(1) for match in matches):
            break
    return best


def _gap(ours: HostArray, theirs: HostArray) -> float:
    if np.array_equal(ours, theirs, equal_nan=True):
        return 0.0
    if np.allclose(ours, theirs, rtol=4 * SINGLE, atol=4 * SINGLE * np.abs(ours).mean()):
        return SINGLE
    with np.errstate(over="ignore"):
        for dtype in _HALVES:
            if any(
                np.array_equal(fine.astype(dtype.name).astype(fine.dtype), coarse)
                for fine, coarse in ((ours, theirs), (theirs, ours))
            ):
                return dtype.unit
    return np.inf


def apart(matches: list[Match], side: int, own: Meeting, first: Meeting, is_after: bool = False) -> float:
    """How far a run's real weights at one of its steps are from those that the other starts at, in their roundings."""
    gap = rounding = 0.0
    for match in matches:
        ours, theirs = own.updates.get(match.name(side)), first.updates.get(match.name(1 - side))
        if ours and theirs and ours.after:
            view = match.view(side, ours.after if is_after else ours.before)
            gap += norm(view[:, 0] - match.view(1 - side, theirs.before)[:, 0]) ** 2
            rounding += (norm(view[:, 0] - view[:, 1]) + SINGLE * norm(view[:, 0])) ** 2
    return float(np.sqrt(gap / rounding)) if rounding else np.inf


def steps_made(meeting: Meeting) -> int:
    """The steps that its optimizer says it has made before."""
    return max((update.count or 0 for update in meeting.updates.values()), default=0)


def lined_up(recordings: tuple[Recording, Recording], start: Start) -> Start:
    firsts = [each.meetings(0)[0] for each in recordings]
    for side in (0, 1):
        due = steps_made(firsts[1 - side]) - steps_made(firsts[side])
        # A rate of zero leaves the weights as they were, so the count decides.
        if not start.unequal and due <= 0:
            continue
        recording = recordings[side]
        gaps = [apart(start.matches, side, recording.meetings(at)[0], firsts[1 - side]) for at in range(len(recording))]
        gaps.append(apart(start.matches, side, recording.meetings(len(recording) - 1)[0], firsts[1 - side], True))
        steps = [*recording.summary.steps, recording.summary.steps[-1] + 1]
        index = min(range(len(gaps)), key=lambda at: (gaps[at], steps[at] != due))
        if index and gaps[index] <= 4:
            frozen = {match: gap for match, gap in start.gaps.items() if not match.pieces[0].weight.trainable}
            return Start(start.matches, frozen, (0, index) if side else (index, 0), gaps[index] < 1e-6)
    return start


class Search:
    """Takes one run on for as long as it comes nearer to the weights that the other starts at."""

    def __init__(self, matches: list[Match], side: int, first: Meeting, steps: int) -> None:
        self._matches, self._side, self._first, self._steps = matches, side, first, steps
        self._gaps: list[float] = []

    def watch(self, meeting: Meeting) -> int | None:
        """How many more steps to record, once that is known."""
        self._gaps.append(self._distance(meeting))
        if apart(self._matches, self._side, meeting, self._first) <= 4 and len(self._gaps) > 1:
            return self._steps
        is_due = steps_made(meeting) < steps_made(self._first)
        return 1 if not is_due and len(self._gaps) - int(np.argmin(self._gaps)) > _PATIENCE else None

    def _distance(self, meeting: Meeting) -> float:
        return _relative(self._matches, self._side, meeting, self._first)

    def is_promising(self, recording: Recording) -> bool:
        """Weights from another seed are about 1.4 of their size away, and stay there."""
        first, last = (self._distance(recording.meetings(at)[0]) for at in (0, len(recording) - 1))
        due = steps_made(self._first) - steps_made(recording.meetings(0)[0])
        return 0 < due <= MOST_SEARCHED or (due == 0 and first < 1 and (last < 0.999 * first or len(recording) == 1))


def _relative(matches: list[Match], side: int, own: Meeting, first: Meeting) -> float:
    gap = size = 0.0
    for match in matches:
        ours, theirs = own.updates.get(match.name(side)), first.updates.get(match.name(1 - side))
        # Vectors often start as ones or zeros, under any seed.
        if ours and theirs and ours.before.rows.shape[-1] > 1:
            view = match.view(side, ours.before)[:, 0]
            gap, size = gap + norm(view - match.view(1 - side, theirs.before)[:, 0]) ** 2, size + norm(view) ** 2
    return float(np.sqrt(gap / size)) if size else np.inf


def offer_roundings(step: Step, start: Start) -> None:
    """Where one side's shadows were started from the other's values, there is nothing to excuse."""
    before = step.compared(lambda each: each.before)
    alike = {each.match for each in before if np.array_equal(each.shadow(0), each.shadow(1))}
    for match, gap in start.gaps.items():
        if gap < np.inf and match not in alike:
            step.rounding.offer(gap, "One side's starting weights are the other's, rounded")


def start_finding(step: Step, start: Start, is_given: bool) -> Finding | None:
    if finding := unpaired_finding(step):
        return finding
    if not (wrong := start.unequal):
        return None
    ours, theirs = (wrong[0].values(at, side.recording.weight(wrong[0].name(at))) for at, side in enumerate(step.sides))
    total = sum(not match.pieces[0].weight.is_buffer for match in start.matches)
    what = f"the two runs start from different values of {named(wrong, total)}"
    size = norm(theirs - ours) / (norm(ours) or norm(theirs))
    what += f", {'' if len(wrong) == 1 else 'the first '}{relative(size)} apart"
    cause: str | None
    counts = [steps_made(side.ranks[0]) for side in step.sides]
    if counts[0] != counts[1]:
        side = int(counts[1] > counts[0])
        cause = f"{SIDES[side]} resumes after {counted(counts[side], 'step')}, from weights that {SIDES[1 - side]}"
        cause += f" does not reach in its {counted(len(step.sides[1 - side].recording), 'recorded step')}"
    else:
        cause = "they were changed or loaded after they were given" if is_given else None
        what += "" if is_given else " (`--same-weights` gives the other run the reference's)"
    return step.finding("starting weights", "other_weights", what, cause, step.use_sites(wrong[0]), wrong)


def unpaired_finding(step: Step) -> Finding | None:
    """A weight that is trained on one side, and that the other does not have."""
    for at, side in enumerate(step.sides):
        known = {match.name(at) for match in step.matches}
        trained = (
            name for each in side.ranks for name, it in each.updates.items() if it.gradient and it.gradient.rows.any()
        )
        if alone := [name for name in dict.fromkeys(trained) if name not in known]:
            held, module = held_by(side.recording.summary.models).get(alone[0], (None, None))
            shape = f" {held.shape}" if held else ""
            what = f"{alone[0]}{shape} of {SIDES[at]} has no counterpart" + f", nor have {len(alone) - 1} more" * (
                len(alone) > 1
            )
            finding = step.finding(
                "starting weights", "unpaired", what, None, sites_of(None, module) if at else sites_of(module, None)
            )
            finding.tensor, finding.also = alone[0], alone[1:]
            return finding
    return None


def tied_finding(step: Step, wrong: list[Compared]) -> Finding | None:
    for side in (0, 1):
        for each in wrong:
            sharing = [match for match in step.matches if str(match.pieces[side]) == str(each.match.pieces[side])]
            if len(sharing) > 1:
                what = f"{' and '.join(match.name(1 - side) for match in sharing)} are separate in {SIDES[1 - side]}"
                cause = f"{SIDES[side]} ties them"
                return step.finding("starting weights", "tied", what, cause, step.use_sites(sharing[-1]), sharing)
    return None
