"""Compares what two optimizers keep between steps, which a run that resumes may have lost."""

import numpy as np

from harness.compare.sizes import relative
from harness.results import Finding
from harness.support.text import counted
from parity_recorder.meeting.events import Sketch, Update

from .rounding import distance
from .rules import rule_settings
from .step import SIDES, Step, matches_of, named
from .weights import Match


def lost_state(step: Step) -> tuple[int, list[Match]] | None:
    """The side whose optimizer is new or has been emptied, where the other's is not."""
    for side in (1, 0):
        if lost := [match for match, *both in step.trained() if _is_empty(both[side]) and _is_filled(both[1 - side])]:
            return side, lost
    return None


def _is_empty(update: Update) -> bool:
    if update.loaded is None:
        return bool(update.state) and update.count == 0
    return bool(update.state) and not any(each.rows.any() for each in update.loaded.values())


def _is_filled(update: Update) -> bool:
    return bool(update.state) and not _is_empty(update)


def lost_state_finding(step: Step) -> Finding | None:
    if (found := lost_state(step)) is None:
        return None
    side, lost = found
    what = f"the optimizer of {SIDES[side]} has no state for {named(lost, len(step.trained()))}"
    cause = "the optimizer state was lost, and its moments start again from zero"
    sites = step.update_sites(lost[0], lambda each: each.made_at or each.stepped_at)
    return step.finding("optimizer state", "optimizer_state_lost", what, cause, sites, lost)


def count_finding(step: Step) -> Finding | None:
    for match, ours, theirs in step.trained():
        if ours.count is not None and theirs.count is not None and ours.count != theirs.count:
            made = counted(ours.count, "step")
            what = f"the reference's optimizer has counted {made}, and the other run's {theirs.count}"
            sites = step.update_sites(match, lambda each: each.made_at)
            return step.finding("optimizer state", "step_count", what, "their bias correction differs", sites, [match])
    return None


def state_finding(step: Step) -> Finding | None:
    """Only between optimizers of one kind. Another may keep other things under the same names."""
    alike = {
        match for match, ours, theirs in step.trained() if rule_settings(ours)["type"] == rule_settings(theirs)["type"]
    }
    for name in dict.fromkeys(name for _, ours, _ in step.trained() for name in ours.state):
        kept = [each for each in step.compared(lambda each: each.state.get(name)) if each.match in alike]  # noqa: B023
        if wrong := step.rounding.wrong(kept, is_sensitive=True):
            if finding := lost_state_finding(step):
                return finding
            matches = matches_of(wrong)
            what = f"`{name}` of {named(matches, len(alike))} differs by {relative(distance(wrong))}"
            cause = None if step.resumed is None else f"{SIDES[step.resumed]} did not restore it as it was"
            sites = step.update_sites(matches[0], lambda each: each.made_at)
            return step.finding("optimizer state", "other_state", what, cause, sites, matches)
    return None


def offer_restart(step: Step) -> None:
    """A checkpoint holds the real values, so a run that loads one starts its shadows afresh."""
    before = step.compared(lambda each: each.before)
    if step.previous is None and all(np.array_equal(each.shadow(0), each.shadow(1)) for each in before):
        # Both load it, or the side that did not has started its own afresh too.
        return
    for at, side in enumerate(step.sides):
        updates = side.ranks[0].updates.values()
        earlier = step.previous.sides[at].ranks[0].updates.values() if step.previous else ()
        has_forgotten = any(_has_drifted(each.after) for each in earlier) and not any(
            _has_drifted(each.before) for each in updates
        )
        if step.resumed == at or has_forgotten or any(each.loaded and _is_filled(each) for each in updates):
            reason = f"{SIDES[at].capitalize()} loads a checkpoint, whose values are rounded"
            step.rounding.offer(max(step.rounding.units), reason)


def _has_drifted(sketch: Sketch | None) -> bool:
    return sketch is not None and not np.array_equal(sketch.rows[:, 0], sketch.rows[:, 1])
