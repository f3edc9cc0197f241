"""The rule that an optimizer follows: its settings, and the catalogue's variant of it that one side computes."""

from typing import Any

import numpy as np

from harness.ops import RULES, Rule
from harness.ops.arrays import HostArray
from parity_recorder.meeting.events import Update

from .rounding import Compared, norm
from .step import SIDES, Side, Step

_SCHEDULED = ("max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr")
"""What a schedule keeps in a parameter group."""


def rule_settings(update: Update) -> dict[str, Any]:
    settings = {name: value for name, value in update.settings.items() if name not in _SCHEDULED}
    if settings["type"] == "adamw" and not settings.get("weight_decay"):
        settings["type"] = "adam"
    return settings


def rule_cause(step: Step, wrong: list[Compared]) -> tuple[str, str] | None:
    """From a vector, since those are recorded whole."""
    vectors = [each for each in wrong if each.views[0].shape[-1] == 1]
    if not vectors:
        return None
    vector = max(vectors, key=lambda each: norm(each.shadow(1) - each.shadow(0)))
    for update in filter(None, step.updates(vector.match)):
        kind = RULES.get(update.settings["type"])
        if kind is None or (rule := kind.from_settings(update.settings)) is None:
            continue
        for side in (1, 0):
            if _gives(step, vector, side=1 - side, rule=rule):
                for variant in rule.variants():
                    if _gives(step, vector, side, rule.varied(variant)):
                        return variant.key, f"in {SIDES[side]}, {variant.cause}"
    return None


def _gives(step: Step, vector: Compared, side: int, rule: Rule) -> bool:
    own, match, expected = step.sides[side], vector.match, vector.shadow(side)
    state = {name: np.full_like(expected, fill) for name, fill in rule.initial_state().items()}
    updates = (Side(own.recording, index).update(match.name(side)) for index in range(own.index + 1))
    made: HostArray = np.zeros_like(expected)
    for count, update in enumerate((each for each in updates if each and each.gradient), 1):
        assert update.gradient
        weight, gradient = (match.view(side, each)[:, 1] for each in (update.before, update.gradient))
        taken, state = rule.update(weight, gradient, state, count, update.settings.get("lr", rule.lr))
        made = -np.asarray(taken)
    return norm(made - expected) <= 0.05 * norm(vector.shadow(1) - vector.shadow(0))
