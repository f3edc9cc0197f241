"""Holds the data of two steps against each other, however each was cut up.

Equal gradients are the proof that two steps saw the same. So this only has to say what differs when they do not.
"""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray
from harness.results import Finding
from harness.support.text import counted
from parity_recorder.dtypes import UNITS
from parity_recorder.meeting.events import Input, Pass
from parity_recorder.sketches import row_sketch

from .rounding import SINGLE
from .start import MOST_SEARCHED
from .step import SIDES, Side, Step

_LAYOUT = re.compile(r"mask|pos|seq|len|segment|doc")
"""Inputs of such names say how the samples are laid out."""


@dataclass
class Batch:
    """One input, from all the passes and ranks of a step."""

    parts: list[Input]

    @property
    def shapes(self) -> set[tuple[int, ...]]:
        return {tuple(size for size in part.values.shape[1:] if size != 1) for part in self.parts}

    @property
    def unit(self) -> float:
        """Zero for integers."""
        return max(max(UNITS[part.dtype], SINGLE) if part.dtype in UNITS else 0 for part in self.parts)

    @property
    def samples(self) -> HostArray:
        """A point for each."""
        rows = (np.nan_to_num(part.values.reshape(len(part.values), -1)) for part in self.parts)
        return np.concatenate([row_sketch(each.astype(np.float64)) for each in rows])

    @property
    def elements(self) -> HostArray:
        return np.concatenate([part.values.reshape(-1) for part in self.parts])


def batches(passes: Sequence[Pass]) -> dict[str, Batch]:
    """The main input comes first."""
    found: dict[str, list[Input]] = collections.defaultdict(list)
    for each in passes:
        for given in (given for given in each.inputs if given.values.size):
            found[given.name].append(given)
    order = sorted(found, key=lambda name: bool(_LAYOUT.search(name)) or name in ("labels", "targets"))
    return {name: Batch(found[name]) for name in order}


def main_batch(passes: Sequence[Pass]) -> Batch | None:
    return next(iter(batches(passes).values()), None)


def _are_close(ours: HostArray, theirs: HostArray, unit: float) -> bool:
    """As multisets."""
    if ours.shape != theirs.shape:
        return False
    allowance = (4 * unit + 1e-12) * np.abs(ours).max(initial=0)
    return bool((np.abs(np.sort(ours, axis=0) - np.sort(theirs, axis=0)) <= allowance).all())


def same_samples(ours: Batch, theirs: Batch) -> bool:
    return _are_close(ours.samples, theirs.samples, max(ours.unit, theirs.unit))


def same_elements(ours: Batch, theirs: Batch) -> bool:
    """Whatever their layout, and apart from one value that pads them."""
    both = ours.elements, theirs.elements
    if all(np.array_equal(each, np.round(each)) for each in both):
        counts = [collections.Counter(each.tolist()) for each in both]
        changed = (counts[0] - counts[1]) + (counts[1] - counts[0])
        return not changed or (len(changed) == 1 and ours.shapes != theirs.shapes)
    first, second = (np.nan_to_num(each[each != 0]) for each in both)
    return _are_close(first, second, max(ours.unit, theirs.unit))


def _is_same(ours: Batch, theirs: Batch) -> bool:
    if len(ours.shapes | theirs.shapes) == 1:
        return same_samples(ours, theirs)
    return same_elements(ours, theirs)


def offer_excuses(step: Step) -> None:
    ours, theirs = (main_batch(side.passes) for side in step.sides)
    if ours and theirs and (unit := max(ours.unit, theirs.unit)):
        if not _is_same(ours, theirs):
            step.rounding.offer(SINGLE, "The two prepare their data in different places")
        elif not _are_close(ours.samples, theirs.samples, 0):
            unit = SINGLE if _are_close(ours.samples, theirs.samples, 4 * SINGLE) else unit
            step.rounding.offer(unit, "One side's data is the other's, rounded", theirs.parts[0].site.source)


def data_finding(step: Step) -> Finding | None:
    ours, theirs = (batches(side.passes) for side in step.sides)
    # Nothing follows the data through a compiled region.
    if not ours or not theirs or not all(step.rounding.has_shadow):
        return None
    main = next(iter(ours.values())), next(iter(theirs.values()))
    if not _is_same(*main):
        variant, cause = _why(step, *main)
        sites = main[0].parts[0].site, main[1].parts[0].site
        return step.finding("data", variant, "the two runs read different data", cause, sites)
    for name in (name for name in list(ours)[1:] if name in theirs and not _LAYOUT.search(name)):
        both = ours[name], theirs[name]
        if len(both[0].shapes | both[1].shapes) > 1 or len(both[0].samples) != len(both[1].samples):
            continue
        sites = both[0].parts[0].site, both[1].parts[0].site
        if not same_samples(*both):
            what = f"the inputs are the same, but `{name}` is not"
            return step.finding("data", "other_targets", what, None, sites)
        if _are_mismatched(main, both):
            what = f"the inputs and `{name}` are the same, but they are paired otherwise"
            return step.finding("data", "mismatched_targets", what, None, sites)
    return None


def _are_mismatched(main: tuple[Batch, Batch], more: tuple[Batch, Batch]) -> bool:
    points = [(first.samples, second.samples) for first, second in zip(main, more, strict=True)]
    if len(main[0].shapes | main[1].shapes) > 1 or any(len(first) != len(second) for first, second in points):
        return False
    ours, theirs = (first * second[:, ::-1] for first, second in points)
    return not _are_close(ours, theirs, 4 * max(each.unit for each in (*main, *more)))


def _why(step: Step, ours: Batch, theirs: Batch) -> tuple[str, str]:
    skipped = [side.ranks[0].skipped for side in step.sides]
    if skipped[0] != skipped[1]:
        at = int(skipped[1] > skipped[0])
        count = step.sides[at].ranks[0].skipped
        return "skipped_steps", f"the loss scaler of {SIDES[at]} skipped {count} of its steps here, and their batches"
    for at in (1, 0):
        if _ranks_repeat(step.sides[at]) and not _ranks_repeat(step.sides[1 - at]):
            return "same_data_on_ranks", f"all {len(step.sides[at].ranks)} ranks of {SIDES[at]} read the same samples"
    at = 1 if step.resumed is None else step.resumed
    if (index := _step_with((ours, theirs)[at], step.sides[1 - at])) is not None:
        steps, origin = step.sides[1 - at].recording.summary.steps, step.sides[1 - at].index
        seen = f"{SIDES[at]} reads what {SIDES[1 - at]} reads at step {step.number + steps[index] - steps[origin]}"
        if index == 0:
            lost = "its position in the data, or the random state that picks its batches, is back at the start"
            return "data_position_lost", f"{seen}, so {lost}"
        return "other_data_position", seen
    counts = len(ours.samples), len(theirs.samples)
    if ours.shapes != theirs.shapes:
        shapes = [list(each.parts[0].values.shape) for each in (ours, theirs)]
        return "other_data", f"a batch has the shape {shapes[0]} in the reference and {shapes[1]} in the other run"
    shared = len(set(map(tuple, ours.samples.round(9).tolist())) & set(map(tuple, theirs.samples.round(9).tolist())))
    text = f"of the reference's {counted(counts[0], 'sample')}, the other run has {shared} among its {counts[1]}"
    if step.resumed is not None and counts[0] == counts[1]:
        return "data_position_lost", f"{text}, so the position in the data or its random state was not restored"
    if counts[0] != counts[1]:
        return "other_batch_size", text
    is_given = any(given.is_given for each in step.sides[1].passes for given in each.inputs)
    return "other_data", text + " (`--same-data` gives it the reference's)" * (not is_given)


def _ranks_repeat(side: Side) -> bool:
    mains = [main_batch(meeting.passes) for meeting in side.ranks]
    return len(mains) > 1 and all(each and mains[0] and same_samples(each, mains[0]) for each in mains)


def _step_with(batch: Batch, side: Side) -> int | None:
    for index in range(min(len(side.recording), MOST_SEARCHED)):
        main = main_batch(Side(side.recording, index).passes)
        if main and _is_same(main, batch):
            return index
    return None
