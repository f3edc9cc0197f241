"""The data that the page's scripts read.

The table needs a few words a cell, which are plain JSON. A case's view needs curves and heat maps,
which are rounded, compressed in blocks of cases, and unpacked only when a case is opened.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence

from harness.gate import Change, Kind
from harness.gate.changes import why
from harness.results import CaseInfo, Result
from harness.store import Report

from .case_data import HIGHEST_LEVEL, LEVELS_PER_DECADE, LOWEST_LEVEL, Detail, Json, case_view, cell_view, spans
from .coverage import is_unexplained, outcomes
from .overview import Cell, known_by_cause
from .summary import Grid, account, transition

CASES_PER_BLOCK = 25
HINT_LENGTH = 300

FINE, COARSE = Detail(points=240, columns=50), Detail(points=40, columns=10)
FINE_CELLS = 1500
"""So many cells are drawn finely, those with something to show first. This bounds the file's size."""


class _Shared:
    """Values that many cells have in common are stored once, and referred to by position."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self._positions: dict[str, int] = {}

    def index(self, value: object) -> int:
        position = self._positions.setdefault(json.dumps(value), len(self.values))
        if position == len(self.values):
            self.values.append(value)
        return position


def page_data(report: Report, grid: Grid) -> Json:
    run, strict, shared = report.run, report.judgement.strict, _Shared()
    by_cell = {change.cell: change for change in report.judgement.changes if change.cell}
    changes = {name: [by_cell.get((name, *column)) for column in grid.columns] for name in grid.rows}
    causes: dict[Cell, list[str]] = {}
    for title, cause in known_by_cause(run).items():
        for cell in cause.cells:
            causes.setdefault(cell, []).append(title)
    rows, views = [], []
    names = sorted(grid.rows, key=lambda name: _urgency(grid.rows[name], changes[name], strict))
    for position, name in enumerate(names):
        results, case = grid.rows[name], run.cases.get(name, CaseInfo())
        cells = [_table_cell(case, *pair, shared) for pair in zip(results, changes[name], strict=True)]
        for entry, result in zip(cells, results, strict=True):
            if result and result.cell in causes:
                entry["causes"] = shared.index(causes[result.cell])
        is_gone = name not in run.cases and not any(results)
        if is_gone and report.baseline:
            case = report.baseline.cases.get(name, case)
        words = shared.index(" ".join([case.description, *case.uses]))
        rows.append({"name": name, "tags": case.tags, "words": words, "cells": cells})
        detail = FINE if position * len(results) < FINE_CELLS else COARSE
        view = case_view(case, results, detail)
        view |= {"gone": is_gone, "changes": [_change_view(change, report, detail) for change in changes[name]]}
        views.append(view)
    return {
        "columns": [
            {**column._asdict(), "label": label} for column, label in zip(grid.columns, grid.labels, strict=True)
        ],
        "strict": strict,
        "hasBaseline": report.baseline is not None,
        "rows": rows,
        "shared": shared.values,
        "levels": {"perDecade": LEVELS_PER_DECADE, "lowest": LOWEST_LEVEL, "highest": HIGHEST_LEVEL},
        "casesPerBlock": CASES_PER_BLOCK,
        "blocks": [_packed(block) for block in spans(views, CASES_PER_BLOCK)],
    }


def _urgency(results: Sequence[Result | None], changes: Sequence[Change | None], strict: bool) -> int:
    if any(result and result.is_unexpected(strict) for result in results):
        return 0
    if any(change and change.kind.blocks for change in changes):
        return 1
    return 2 if any(result and (result.status == "known" or result.flaky) for result in results) else 3


def _table_cell(case: CaseInfo, result: Result | None, change: Change | None, shared: _Shared) -> Json:
    cell: Json = {"status": result.status if result else "untested", "ops": shared.index(outcomes(case, result))}
    marks = {
        "change": change and change.kind.name,
        "blocks": change and change.kind.blocks,
        "flaky": result and result.flaky,
        "partial": result and result.is_partial,
        "unexplained": is_unexplained(case, result),
    }
    cell |= {name: mark for name, mark in marks.items() if mark}
    if result is None:
        return cell
    if notes := [*(remark.message for remark in result.remarks), *result.notes]:
        cell["noted"] = shared.index("\n".join(notes)[:HINT_LENGTH])
    if result.status != "pass":
        hint = why(result)[:HINT_LENGTH]
        causes = [finding.cause for finding in result.findings if finding.cause and finding.cause not in hint]
        cell["hint"] = shared.index("\n".join([hint, *dict.fromkeys(causes)]))
    if words := dict.fromkeys(" ".join(_searched(result)).lower().split()):
        cell["words"] = shared.index(" ".join(words))
    return cell


def _searched(result: Result) -> Iterator[str]:
    """All the names and sentences that the cell's view shows."""
    yield from account(result)
    yield from result.fixed
    for finding in result.findings:
        yield from (finding.node, finding.op, finding.tensor, *finding.also)
    yield from (remark.kind for remark in result.remarks)
    yield from (f"{module.path} {module.type}" for module in result.modules)
    if result.reference:
        yield from (f"{pair.reference or ''} {pair.name or ''}" for pair in result.reference.pairing)


def _change_view(change: Change | None, report: Report, detail: Detail) -> Json | None:
    if change is None or report.baseline is None:
        return None
    view: Json = {"kind": change.kind.singular, "transition": transition(change, report), "message": change.message}
    if change.kind is Kind.LOST and (before := change.before):
        view["before"] = cell_view(before, None, 1, detail) | {"status": before.status, "steps": len(before.losses)}
        view["before"].pop("losses", None)
    return view


def _packed(views: Sequence[Json]) -> str:
    text = json.dumps(views, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode())).decode()
