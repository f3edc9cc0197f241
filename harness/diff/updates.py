"""Compares what two optimizers do with equal gradients: their settings, their updates and their state."""

import math
from typing import Any

import numpy as np

from harness.ops import RULES
from harness.results import Finding
from parity_recorder.meeting.events import Sketch, Update

from .loop import common_factor
from .rounding import SINGLE, Compared, distance
from .rules import rule_cause
from .start import MOST_SEARCHED
from .step import SIDES, Side, Step, matches_of, named
from .weights import Match

_WORDS = {"lr": "the learning rate", "eps": "epsilon", "type": "the optimizer", "weight_decay": "the weight decay"}
_SCHEDULED = ("max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")
"""What a schedule keeps in a parameter group."""


def _settings(update: Update) -> dict[str, Any]:
    settings = {name: value for name, value in update.settings.items() if name not in _SCHEDULED}
    if settings["type"] == "adamw" and not settings.get("weight_decay"):
        settings["type"] = "adam"
    return settings


def _differing(ours: Update, theirs: Update, precision: float = 2 * SINGLE) -> list[str]:
    first, second = _settings(ours), _settings(theirs)
    names = [name for name in first if name in second and not _are_close(first[name], second[name], precision)]
    # Adam and AdamW differ only by their decay.
    if "weight_decay" in names and {first["type"], second["type"]} == {"adam", "adamw"}:
        names = [name for name in names if name != "type" or (first["weight_decay"] and second["weight_decay"])]
    return sorted(names, key=lambda name: (name != "type", name != "lr"))


def _are_close(ours: Any, theirs: Any, precision: float) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str) or np.shape(ours) != np.shape(theirs):
        return bool(ours == theirs)
    return bool(np.allclose(ours, theirs, rtol=precision, atol=0))


def _both(step: Step) -> list[tuple[Match, Update, Update]]:
    pairs = ((match, *step.updates(match)) for match in step.matches)
    return [
        (match, ours, theirs) for match, ours, theirs in pairs if ours and theirs and (ours.gradient or theirs.gradient)
    ]


def settings_finding(step: Step, of_any_rule: bool = False) -> Finding | None:
    """The settings of two rules that the catalogue lacks may mean different things, so those only explain an update."""
    pairs, wrong = _both(step), []
    for match, ours, theirs in pairs:
        kinds = {each.settings["type"] for each in (ours, theirs)}
        is_comparable = len(kinds) == 1 or kinds <= RULES.keys()
        if names := [name for name in _differing(ours, theirs) if is_comparable or (of_any_rule and name != "type")]:
            wrong.append((match, ours, theirs, names))
        elif is_comparable and _differing(ours, theirs, 1e-12):
            step.rounding.offer(SINGLE, "One side holds a setting of its optimizer in float32")
    if not wrong:
        return None
    match, ours, theirs, names = wrong[0]
    matches = [each[0] for each in wrong if each[3] == names]
    names = names[:1] if names[0] == "type" else names
    what = "; ".join(
        f"{_WORDS.get(name, name)} is {_written(ours.settings[name])} in the reference"
        f" and {_written(theirs.settings[name])} in the other run"
        for name in names
    )
    what += f", for {named(matches)}" * (len(matches) < len(pairs))
    variant, cause, sites = names[0], None, step.update_sites(match, lambda each: each.made_at or each.stepped_at)
    if names[0] == "lr":
        variant, cause = _schedule_cause(step, match, (ours, theirs))
        sites = step.sides[0].ranks[0].scheduled_at or sites[0], step.sides[1].ranks[0].scheduled_at or sites[1]
    return step.finding("settings", variant, what, cause, sites, matches)


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_written, value))})"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _schedule_cause(step: Step, match: Match, updates: tuple[Update, Update]) -> tuple[str, str | None]:
    if step.resumed is not None and (lost := _lost_state(step)):
        return "optimizer_state_lost", f"the optimizer state of {SIDES[lost[0]]} was lost, and its rate with it"
    counts = [side.ranks[0].schedule_steps for side in step.sides]
    for at in (1, 0):
        passes, ranks = len(step.sides[at].ranks[0].passes), len(step.sides[at].ranks)
        if counts[at] > max(counts[1 - at], 1) or (counts[at] > counts[1 - at] and passes > 1 and not step.number):
            if counts[at] in (passes, passes - 1):
                cause = f"the schedule of {SIDES[at]} is stepped for each micro-batch, and not once an optimizer step"
                return "schedule_each_micro_batch", cause
            each = ", once for each rank" * (counts[at] == ranks)
            return "schedule_too_fast", f"the schedule of {SIDES[at]} is stepped {counts[at]} times a step{each}"
    at = 1 if step.resumed is None else step.resumed
    other, rate = step.sides[1 - at], updates[at].settings["lr"]
    for index in range(min(len(other.recording), MOST_SEARCHED)):
        update = Side(other.recording, index).update(match.name(1 - at))
        if update and _are_close(update.settings.get("lr", math.nan), rate, 2 * SINGLE):
            steps = other.recording.summary.steps
            cause = f"{SIDES[at]} has the rate of step {step.number + steps[index] - steps[other.index]}"
            if step.resumed is not None and index == 0:
                return "schedule_lost", f"{cause}, so its schedule was not restored and has started again"
            if (passes := len(step.sides[at].ranks[0].passes)) > 1 and index == passes * other.index:
                return "schedule_each_micro_batch", f"{cause}, so its schedule is stepped for each micro-batch"
            if step.resumed is None:
                return "schedule_shifted", f"{cause}, so its schedule is {'ahead' if index > other.index else 'behind'}"
    if step.resumed is not None:
        return "schedule_lost", f"the schedule of {SIDES[at]} was not restored"
    return "lr", "the schedules differ" if step.previous or any(counts) else None


def _lost_state(step: Step) -> tuple[int, list[Match]] | None:
    """The side whose optimizer is new or has been emptied, where the other's is not."""
    for side in (1, 0):
        if lost := [match for match, *both in _both(step) if _is_empty(both[side]) and _is_filled(both[1 - side])]:
            return side, lost
    return None


def _is_empty(update: Update) -> bool:
    if update.loaded is None:
        return bool(update.state) and update.count == 0
    return bool(update.state) and not any(each.rows.any() for each in update.loaded.values())


def _is_filled(update: Update) -> bool:
    return bool(update.state) and not _is_empty(update)


def _lost_state_finding(step: Step) -> Finding | None:
    if (found := _lost_state(step)) is None:
        return None
    side, lost = found
    what = f"the optimizer of {SIDES[side]} has no state for {named(lost, len(_both(step)))}"
    cause = "the optimizer state was lost, and its moments start again from zero"
    sites = step.update_sites(lost[0], lambda each: each.made_at or each.stepped_at)
    return step.finding("optimizer state", "optimizer_state_lost", what, cause, sites, lost)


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
    if finding := _lost_state_finding(step) or _count_finding(step) or settings_finding(step, of_any_rule=True):
        return finding
    if any(each.loaded for _, *both in _both(step) for each in both) and (finding := state_finding(step)):
        return finding
    matches = matches_of(wrong)
    what = f"from equal gradients and settings, the updates of {named(matches, len(matches_of(made)))} differ"
    variant, cause = _update_cause(step, wrong)
    sites = step.update_sites(matches[0], lambda each: each.stepped_at)
    return step.finding("update", variant, f"{what} by {distance(wrong):.2g} of their size", cause, sites, matches)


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


def _count_finding(step: Step) -> Finding | None:
    for match, ours, theirs in _both(step):
        if ours.count is not None and theirs.count is not None and ours.count != theirs.count:
            what = f"the reference's optimizer has counted {ours.count} steps, and the other run's {theirs.count}"
            sites = step.update_sites(match, lambda each: each.made_at)
            return step.finding("optimizer state", "step_count", what, "their bias correction differs", sites, [match])
    return None


def state_finding(step: Step) -> Finding | None:
    """Only between optimizers of one kind. Another may keep other things under the same names."""
    alike = {match for match, ours, theirs in _both(step) if _settings(ours)["type"] == _settings(theirs)["type"]}
    for name in dict.fromkeys(name for _, ours, _ in _both(step) for name in ours.state):
        kept = [each for each in step.compared(lambda each: each.state.get(name)) if each.match in alike]  # noqa: B023
        if wrong := step.rounding.wrong(kept, is_sensitive=True):
            if finding := _lost_state_finding(step):
                return finding
            matches = matches_of(wrong)
            what = f"`{name}` of {named(matches, len(alike))} differs by {distance(wrong):.2g} of its size"
            cause = None if step.resumed is None else f"{SIDES[step.resumed]} did not restore it as it was"
            sites = step.update_sites(matches[0], lambda each: each.made_at)
            return step.finding("optimizer state", "other_state", what, cause, sites, matches)
    return None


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
    what = f"the values of {named(matches, len(matches_of(before)))} differ by {distance(wrong):.2g} of their size"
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
