"""The data that the page's scripts read.

The table needs a few words a cell, which are plain JSON. A case's view needs curves and heat maps,
which are rounded, compressed in blocks of cases, and unpacked only when a case is opened.
"""

import base64
import json
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from harness.gate import Change
from harness.gate.changes import why
from harness.results import CaseInfo, Count, Finding, Heat, Phase, Result
from harness.results.drift import loss_drift, loss_gaps, parameter_drift
from harness.store import Report

from .overview import web_link
from .summary import Grid, finding_sentence, transition

Json = dict[str, Any]

CASES_PER_BLOCK = 25
LEVELS_PER_DECADE = 4
LOWEST_LEVEL, HIGHEST_LEVEL = -16, 24
HINT_LENGTH = 300


class Detail(NamedTuple):
    """The most points in a curve and columns in a heat map."""

    points: int
    columns: int


FINE, COARSE = Detail(points=240, columns=50), Detail(points=40, columns=10)
FINE_CELLS = 1500
"""So many cells are drawn finely, those with something to show first. This bounds the file's size."""


def page_data(report: Report, grid: Grid) -> Json:
    changes = {change.cell: change for change in report.judgement.changes if change.cell}
    texts: dict[str, int] = {}
    rows, views = [], []
    strict = report.judgement.strict
    names = sorted(grid.rows, key=lambda name: _urgency(grid.rows[name], strict))
    for position, name in enumerate(names):
        case, results = report.run.cases.get(name, CaseInfo()), grid.rows[name]
        changed = [changes.get((name, *column)) for column in grid.columns]
        cells = [_table_cell(*pair, texts) for pair in zip(results, changed, strict=True)]
        words = " ".join([case.description[:HINT_LENGTH], *case.ops, *case.optimizers])
        rows.append({"name": name, "tags": case.tags, "words": _index(words, texts), "cells": cells})
        detail = FINE if position * len(results) < FINE_CELLS else COARSE
        view = _case_view(case, results, detail)
        view["changes"] = [_change_view(change, report) for change in changed]
        views.append(view)
    return {
        "columns": [
            {**column._asdict(), "label": label} for column, label in zip(grid.columns, grid.labels, strict=True)
        ],
        "strict": strict,
        "hasBaseline": report.baseline is not None,
        "rows": rows,
        "texts": list(texts),
        "levels": {"perDecade": LEVELS_PER_DECADE, "lowest": LOWEST_LEVEL, "highest": HIGHEST_LEVEL},
        "casesPerBlock": CASES_PER_BLOCK,
        "blocks": [_packed(block) for block in _spans(views, CASES_PER_BLOCK)],
    }


def _urgency(results: Sequence[Result | None], strict: bool) -> int:
    if any(result and result.is_unexpected(strict) for result in results):
        return 0
    return 1 if any(result and (result.status == "known" or result.flaky) for result in results) else 2


def _index(text: str, texts: dict[str, int]) -> int:
    return texts.setdefault(text, len(texts))


def _table_cell(result: Result | None, change: Change | None, texts: dict[str, int]) -> Json:
    cell: Json = {"status": result.status if result else "untested"}
    if change:
        cell["change"] = change.kind.name
    if result and result.flaky:
        cell["flaky"] = True
    if result and result.status in ("pass", "known") and result.total_count.not_judged:
        cell["partial"] = True
    if result and result.notes:
        cell["noted"] = _index("\n".join(result.notes)[:HINT_LENGTH], texts)
    if result and result.status != "pass":
        hint = why(result)[:HINT_LENGTH]
        causes = [finding.cause for finding in result.findings if finding.cause and finding.cause not in hint]
        cell["hint"] = _index("\n".join([hint, *dict.fromkeys(causes)]), texts)
    return cell


def _change_view(change: Change | None, report: Report) -> Json | None:
    if change is None or report.baseline is None:
        return None
    return {"kind": change.kind.singular, "transition": transition(change, report), "message": change.message}


def _case_view(case: CaseInfo, results: Sequence[Result | None], detail: Detail) -> Json:
    trained = [result for result in results if result and (result.losses or result.sketch)]
    nudged = [result for result in trained if result.nudge_drift]
    reference = next(iter([*nudged, *trained]), None)
    steps = max((len(result.losses) for result in trained), default=0)
    stride = max(1, math.ceil(steps / detail.points))
    view = case.model_dump() if case != CaseInfo() else {}
    view |= {"steps": steps, "stride": stride}
    view["cells"] = [result and _cell_view(result, reference, stride, detail) for result in results]
    if reference:
        view["reference"] = results.index(reference)
    if reference and (nudge := reference.nudge_drift):
        view["nudge"] = {"loss": _number(nudge.loss, 2), "parameters": _number(nudge.parameters, 2)}
    return view


def _cell_view(result: Result, reference: Result | None, stride: int, detail: Detail) -> Json:
    plain = {"reason", "notes", "stderr", "command", "framework_version", "cached", "fixed"}
    view = result.model_dump(include=plain)
    view["seconds"] = round(result.seconds, 2)
    view["worst_ratio"] = _number(result.worst_ratio, 2)
    view["counts"] = [_count_view(phase, result.counts[phase]) for phase in get_args(Phase) if phase in result.counts]
    view["findings"] = [_finding_view(finding) for finding in result.findings]
    view["comparisons"] = [
        entry.model_dump() | {"largest_difference": _number(entry.largest_difference, 3)}
        for entry in result.comparisons
    ]
    view["heat"] = {phase: _heat_view(result.heat[phase], detail) for phase in get_args(Phase) if phase in result.heat}
    view["losses"] = [_number(loss, 5) for loss in result.losses[::stride]]
    if reference and reference is not result and (result.losses or result.sketch):
        gaps = loss_gaps(reference.losses, result.losses)
        view["gaps"] = [_number(max(span), 2) for span in _spans(gaps, stride)]
        view["drift"] = {
            "sameBits": bool(result.digest) and result.digest == reference.digest,
            "loss": _number(loss_drift(reference.losses, result.losses), 2),
            "parameters": _number(parameter_drift(reference.sketch, result.sketch), 2),
        }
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
    rows = ["".join(map(_level, _spans(row, joined))) for row in heat.ratios]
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


def _spans(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _packed(views: Sequence[Json]) -> str:
    text = json.dumps(views, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode())).decode()
