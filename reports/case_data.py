"""What the page shows of one case: its cells' findings, modules, heat maps and curves, rounded to keep it small."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from harness.results import CaseInfo, Count, Finding, Heat, Phase, Reference, Result
from harness.results.drift import loss_drift, loss_gaps, parameter_drift

from .modules import module_tree
from .overview import web_link
from .summary import finding_sentence, own_reason

Json = dict[str, Any]

LEVELS_PER_DECADE = 4
LOWEST_LEVEL, HIGHEST_LEVEL = -16, 24


class Detail(NamedTuple):
    """The most points in a curve and columns in a heat map."""

    points: int
    columns: int


def case_view(case: CaseInfo, results: Sequence[Result | None], detail: Detail) -> Json:
    trained = [result for result in results if result and not result.reference and (result.losses or result.sketch)]
    nudged = [result for result in trained if result.nudge_drift]
    reference = next(iter([*nudged, *trained]), None)
    steps = max((len(result.losses) for result in trained), default=0)
    stride = max(1, math.ceil(steps / detail.points))
    view = case.model_dump() if case != CaseInfo() else {}
    view |= {"steps": steps, "stride": stride}
    view["cells"] = [result and cell_view(result, reference, stride, detail) for result in results]
    if reference:
        view["reference"] = results.index(reference)
    if reference and (nudge := reference.nudge_drift):
        view["nudge"] = {"loss": _number(nudge.loss, 2), "parameters": _number(nudge.parameters, 2)}
    return view


def cell_view(result: Result, reference: Result | None, stride: int, detail: Detail) -> Json:
    plain = {"reason", "notes", "stderr", "command", "framework_version", "cached", "fixed"}
    view = result.model_dump(include=plain)
    view["own_reason"] = own_reason(result) is not None
    view["seconds"] = round(result.seconds, 2)
    view["worst_ratio"] = _number(result.worst_ratio, 2)
    view["counts"] = [_count_view(phase, result.counts[phase]) for phase in get_args(Phase) if phase in result.counts]
    view["findings"] = [_finding_view(finding) for finding in result.findings]
    view["comparisons"] = [
        entry.model_dump() | {"largest_difference": _number(entry.largest_difference, 3)}
        for entry in result.comparisons
    ]
    view["heat"] = {phase: _heat_view(result.heat[phase], detail) for phase in get_args(Phase) if phase in result.heat}
    view |= _program_view(result)
    if result.reference:
        view["against"] = _reference_view(result.reference, result.losses, detail)
        return view
    view["losses"] = [_number(loss, 5) for loss in result.losses[::stride]]
    if reference and reference is not result and (result.losses or result.sketch):
        gaps = loss_gaps(reference.losses, result.losses)
        view["gaps"] = [_number(max(span), 2) for span in spans(gaps, stride)]
        view["drift"] = {
            "sameBits": bool(result.digest) and result.digest == reference.digest,
            "loss": _number(loss_drift(reference.losses, result.losses), 2),
            "parameters": _number(parameter_drift(reference.sketch, result.sketch), 2),
        }
    return view


def _program_view(result: Result) -> Json:
    """Only the parts that it has, since a cell of a case has none."""
    view = result.model_dump(include={"inputs", "scope", "unjudged_calls"})
    view["remarks"] = [remark.model_dump() | {"size": _number(remark.size, 2)} for remark in result.remarks]
    view["modules"] = [
        dataclasses.asdict(row) | {"worst_ratio": _number(row.worst_ratio, 2)} for row in module_tree(result)
    ]
    return {name: part for name, part in view.items() if part}


def _reference_view(reference: Reference, losses: Sequence[float], detail: Detail) -> Json:
    stride = max(1, math.ceil(max(len(losses), len(reference.losses)) / detail.points))
    view = reference.model_dump() | {"stride": stride}
    view["losses"] = [[_number(loss, 7) for loss in side[::stride]] for side in (reference.losses, losses)]
    view["steps"] = [len(reference.losses), len(losses)]
    view["gaps"] = [_number(max(span), 2) for span in spans(loss_gaps(reference.losses, losses), stride)]
    return view


def _count_view(phase: str, count: Count) -> list[str]:
    reasons = "; ".join(count.reasons)
    return [phase, f"{count.judged:,}", f"{count.total - count.judged:,}", reasons]


def _finding_view(finding: Finding) -> Json:
    view = finding.model_dump(exclude={"message", "variant"})
    view["sentence"] = finding.message or finding_sentence(finding)
    view["ratio"] = _number(finding.ratio, 3)
    # As text, so that the digits shown are enough to tell a float64 value from the expected one.
    view["worst"] = [
        [
            str(item.index),
            repr(item.value),
            repr(item.expected),
            f"{abs(item.value - item.expected):.3g}",
            f"{item.allowance:.3g}",
        ]
        for item in finding.worst
    ]
    if finding.known:
        view["known"]["href"] = web_link(finding.known.link)
    return view


def _heat_view(heat: Heat, detail: Detail) -> Json:
    """A row is a string, a character a column. Columns are joined by their largest ratio."""
    width = max(map(len, heat.ratios), default=0)
    joined = max(1, math.ceil(width / detail.columns))
    rows = ["".join(map(_level, spans(row, joined))) for row in heat.ratios]
    return {"nodes": heat.nodes[: len(rows)], "span": joined * heat.steps_per_column, "rows": rows}


def _level(ratios: Sequence[float | None]) -> str:
    """The largest ratio, rounded up on a log scale: anything over 1 is still over 1."""
    judged = [math.inf if math.isnan(ratio) else ratio for ratio in ratios if ratio is not None]
    if not judged:
        return " "
    largest = max(judged)
    level = LEVELS_PER_DECADE * math.log10(largest) if largest > 0 else LOWEST_LEVEL
    return chr(ord("0") + math.ceil(min(max(level, LOWEST_LEVEL), HIGHEST_LEVEL)) - LOWEST_LEVEL)


def _number(value: float | None, digits: int) -> float | str | None:
    """Round, and spell what JSON lacks in the way that JavaScript's Number() reads."""
    if value is None:
        return None
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else json.dumps(rounded)


def spans(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
