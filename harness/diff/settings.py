"""Compares two optimizers' settings, and says what is wrong with a schedule."""

import math
from typing import Any

import numpy as np

from harness.ops import RULES
from harness.results import Finding
from parity_recorder.meeting.events import Update

from .rounding import SINGLE
from .rules import rule_settings
from .start import MOST_SEARCHED
from .state import lost_state
from .step import SIDES, Side, Step, named
from .weights import Match

_WORDS = {"lr": "the learning rate", "eps": "epsilon", "type": "the optimizer", "weight_decay": "the weight decay"}


def _differing(ours: Update, theirs: Update, precision: float = 2 * SINGLE) -> list[str]:
    first, second = rule_settings(ours), rule_settings(theirs)
    names = [name for name in first if name in second and not _are_close(first[name], second[name], precision)]
    # Adam and AdamW differ only by their decay.
    if "weight_decay" in names and {first["type"], second["type"]} == {"adam", "adamw"}:
        names = [name for name in names if name != "type" or (first["weight_decay"] and second["weight_decay"])]
    return sorted(names, key=lambda name: (name != "type", name != "lr"))


def _are_close(ours: Any, theirs: Any, precision: float) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str) or np.shape(ours) != np.shape(theirs):
        return bool(ours == theirs)
    return bool(np.allclose(ours, theirs, rtol=precision, atol=0))


def settings_finding(step: Step, of_any_rule: bool = False) -> Finding | None:
    """The settings of two rules that the catalogue lacks may mean different things, so those only explain an update."""
    pairs, wrong = step.trained(), []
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
    if step.resumed is not None and (lost := lost_state(step)):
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
