"""The scorecard as text, and whether it is good enough."""

from collections.abc import Sequence
from typing import get_args

from tabulate import tabulate

from harness.referee.fitting import number_text

from .crossing import Crossing, Place
from .finals import TOLERANCES
from .halves import HalfScore
from .sensitivity import FaultScore
from .specificity import CorrectRuns

_NAMED_SHARE = 0.8
_SET_ASIDE = ("known", "unjudged", "unsupported", "crash")
_ALLCLOSE = [f"allclose {tolerance:.0e}".replace("e-0", "e-") for tolerance in TOLERANCES]


def fault_table(scores: Sequence[FaultScore]) -> str:
    kinds: dict[str, list[FaultScore]] = {}
    for score in scores:
        kinds.setdefault(score.catch.fault.kind, []).append(score)
    rows = [
        [
            kind,
            len(own),
            sum(score.catch.placed for score in own),
            sum(score.catch.named for score in own),
            sum(len(score.catch.findings) == 1 for score in own),
            *(_smallest(own, dtype) for dtype in ("float32", "float64")),
            *(sum(alarms) for alarms in zip(*(score.allclose for score in own), strict=True)),
        ]
        for kind, own in (*kinds.items(), ("all", list(scores)))
    ]
    headers = ["Planted in", "Faults", "Caught and placed", "Cause named", "One finding", "float32", "float64"]
    return tabulate(rows, [*headers, *_ALLCLOSE], "github", disable_numparse=True)


def _smallest(scores: Sequence[FaultScore], dtype: str) -> str:
    """The smallest size at which every sized fault was still caught."""
    sizes = [score.smallest[dtype] for score in scores if dtype in score.smallest]
    return "-" if not sizes else "missed" if None in sizes else number_text(max(filter(None, sizes)))


def half_table(scores: Sequence[HalfScore]) -> str:
    rows, marks = [], []
    for score in scores:
        fault = score.catch.fault
        marks.append((score.catch.placed, score.catch.named, score.is_caught_by_assert_close))
        rows.append([fault.name, fault.phase, score.precision, *("yes" if mark else "no" for mark in marks[-1])])
    rows.append([f"all {len(scores)}", "", "", *(str(sum(column)) for column in zip(*marks, strict=True))])
    headers = ["Fault in half precision", "Phase", "Precision", "Caught and placed", "Cause named", "assert_close"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def crossing_table(crossings: Sequence[Crossing]) -> str:
    rows = []
    for reason in dict.fromkeys(each.reason for each in crossings):
        own = [each for each in crossings if each.reason is reason]
        tallies = ([each.is_found for each in own if each.place == place] for place in get_args(Place))
        rows.append([reason, *(f"{sum(found)} of {len(found)}" for found in tallies)])
    headers = ["Exemption in use", "Found in another element", "in another tensor", "in the run without recording"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def run_table(named: Sequence[tuple[str, CorrectRuns]]) -> str:
    rows = [
        [name, runs.judged, len(runs.alarms), *runs.allclose, *(runs.statuses[status] for status in _SET_ASIDE)]
        for name, runs in named
    ]
    headers = ["Correct models", "Runs", "Alarms", *_ALLCLOSE, *(f"Set aside: {status}" for status in _SET_ASIDE)]
    return tabulate(rows, headers, "github", disable_numparse=True)


def shortfalls(
    scores: Sequence[FaultScore | HalfScore], runs: Sequence[CorrectRuns], crossings: Sequence[Crossing] = ()
) -> list[str]:
    problems = []
    for catch in (score.catch for score in scores if not score.catch.placed):
        fault, said = catch.fault, catch.findings[0].message if catch.findings else "nothing was found."
        problems.append(f"Missed {fault.name!r} (step {fault.step}, {fault.node}, {fault.phase}): {said}")
    if (named := sum(score.catch.named for score in scores)) < _NAMED_SHARE * len(scores):
        problems.append(f"Only {named} of {len(scores)} causes were named.")
    for each in crossings:
        if not each.is_exempt:
            problems.append(f"The exemption {each.reason} did not do its work: {each.clean.reason or 'not in use'}")
        elif not each.is_found:
            problems.append(f"The exemption {each.reason} hid a fault in another {each.place}.")
    problems += [f"Alarm on {alarm.case}, {alarm.adapter}: {alarm.reason}" for each in runs for alarm in each.alarms]
    return problems
