"""Compares how the weights change: by two optimizers that have equal gradients, and between their steps."""

import numpy as np

from harness.compare.sizes import relative
from harness.results import Finding
from parity_recorder.meeting.events import Sketch, Update

from .loop import common_factor
from .rounding import Compared, distance
from .rules import rule_cause
from .settings import settings_finding
from .state import count_finding, lost_state_finding, state_finding
from .step import SIDES, Step, matches_of, named


def change(update: Update) -> Sketch | None:
    if update.after is None:
        return None
    columns = None if update.before.columns is None else update.after.columns - update.before.columns
    return Sketch(update.after.rows - update.before.rows, columns)


def changes(step: Step) -> list[Compared]:
    made = step.compared(change)
    for each, before in zip(made, step.compared(lambda each: each.before), strict=True):
        each.carried = max(before.size(0), before.size(1))
    return made


def update_finding(step: Step) -> Finding | None:
    made = changes(step)
    if not (wrong := step.rounding.wrong(made, is_sensitive=True)):
        return None
    if finding := lost_state_finding(step) or count_finding(step) or settings_finding(step, of_any_rule=True):
        return finding
    if any(each.loaded for _, *both in step.trained() for each in both) and (finding := state_finding(step)):
        return finding
    matches = matches_of(wrong)
    what = f"from equal gradients and settings, the updates of {named(matches, len(matches_of(made)))} differ"
    variant, cause = _update_cause(step, wrong)
    sites = step.update_sites(matches[0], lambda each: each.stepped_at)
    return step.finding(
        "update", variant, f"{what} by {relative(distance(wrong), 'their size')}", cause, sites, matches
    )


def _update_cause(step: Step, wrong: list[Compared]) -> tuple[str | None, str | None]:
    ours, theirs = step.updates(wrong[0].match)
    assert ours
    assert theirs
    if (ours.gradient is None) != (theirs.gradient is None):
        side = SIDES[theirs.gradient is None]
        return "no_gradient", f"{side} has no gradient there and skips it, where the other side has a gradient of zero"
    if factor := common_factor(step, wrong):
        return "scaled", f"the other run's are {factor:.7g} times the reference's"
    weights = {(each.match, each.ranks): each.views[0] for each in step.compared(lambda each: each.before)}
    extra = [
        Compared(each.match, each.ranks, (weights[each.match, each.ranks], each.views[1] - each.views[0]))
        for each in wrong
    ]
    if share := common_factor(step, extra):
        return "other_decay", f"the other run adds {share:.3g} times the weights, so its weight decay differs"
    return rule_cause(step, wrong) or (None, "the two optimizers follow different rules")


def between_steps_finding(step: Step) -> Finding | None:
    """Also for a rank that starts from other weights than the first."""
    before = step.compared(lambda each: each.before)
    earlier = step.previous.compared(lambda each: each.after) if step.previous else []
    last = {(each.match, each.ranks): each.views for each in earlier}
    moved = []
    for each in before:
        ours, theirs = last.get((each.match, each.ranks), np.zeros(2))
        deltas = each.views[0] - ours, each.views[1] - theirs
        # Loading a checkpoint moves only the shadow.
        ours, theirs = (delta * delta[:, 0].any() for delta in deltas)
        moved.append(Compared(each.match, each.ranks, (ours, theirs), each.size(0)))
    apart = {(each.match, each.ranks) for each in step.rounding.wrong(moved, is_sensitive=True)}
    if not (wrong := [each for each in before if (each.match, each.ranks) in apart]):
        return None
    matches = matches_of(wrong)
    what = (
        f"the values of {named(matches, len(matches_of(before)))} differ by {relative(distance(wrong), 'their size')}"
    )
    cause: str | None
    if step.previous:
        cause = "they were equal after the last step, so one side changes them outside its optimizer"
        return step.finding("weights", "changed_between_steps", what, cause, step.use_sites(matches[0]), matches)
    ranks = {rank for each in wrong for rank in each.ranks}
    cause = (
        f"rank {max(ranks)} does not start from the weights of rank 0"
        if all(any(each.ranks) for each in wrong)
        else None
    )
    return step.finding("starting weights", "other_weights", what, cause, step.use_sites(matches[0]), matches)
