"""From what the tools said to the two tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from .listing import Alarm, Bug, Outcome

Twins = Mapping[str, Outcome]
Card = Mapping[str, Mapping[str, Twins]]
"""By tool, bug and form."""


class Score(NamedTuple):
    found: bool
    told_apart: bool
    placed: bool
    named: bool
    false_alarm: bool


def score(bug: Bug, twins: Twins) -> Score | None:
    """None if the tool gave no verdict on either form."""
    if any(each.error for each in twins.values()):
        return None
    alarm, is_false = twins["wrong"].alarm, twins["right"].alarm is not None
    if alarm is None:
        return Score(False, False, False, False, is_false)
    return Score(True, not is_false, bug.is_placed_by(alarm), bug.is_named_by(alarm), is_false)


def cell(bug: Bug, twins: Twins | None) -> str:
    if twins is None:
        return "not run"
    if (marks := score(bug, twins)) is None:
        return "no verdict"
    words = [word for word in ("placed", "named") if getattr(marks, word)] or ["found" if marks.found else "missed"]
    remarks = set(twins["wrong"].remarks) - set(twins["right"].remarks)
    if not marks.found and any(bug.is_named_by(Alarm(each, cause=each)) for each in remarks):
        words = ["told, but passed"]
    return ", ".join(words) + ("; false alarm" if marks.false_alarm else "")


def totals(bugs: Sequence[Bug], card: Card) -> str:
    rows = []
    for tool, said in card.items():
        scores = [each for bug in bugs if bug.name in said and (each := score(bug, said[bug.name]))]
        sums = [sum(column) for column in zip(*scores, strict=True)] or ["not run"]
        rows.append([tool, len(scores), *sums])
    headers = "Tool", "Bugs judged", "Found", "Found, and the twin passes", "Placed", "Named", "False alarms"
    return tabulate(rows, headers, tablefmt="github")
