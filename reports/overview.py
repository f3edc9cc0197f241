"""Views across cases: known differences by cause, and the trend over runs."""

from dataclasses import dataclass, field
from itertools import dropwhile

from harness.gate.changes import why
from harness.results import Known, Run, Status
from harness.store import Report

from .summary import status_counts

Cell = tuple[str, str, str]


@dataclass
class KnownCause:
    ops: dict[str, None] = field(default_factory=dict)
    records: dict[str, Known] = field(default_factory=dict)
    cells: dict[Cell, None] = field(default_factory=dict)


@dataclass
class Trend:
    runs: list[tuple[Run, dict[Status, int]]]
    unsteady: dict[Cell, list[str]]
    """The status in each run of every cell whose status was not always the same."""


def known_by_cause(run: Run) -> dict[str, KnownCause]:
    """The known differences that showed, the most widespread first."""
    causes: dict[str, KnownCause] = {}
    for result in run.results:
        if result.status == "known" and not result.findings:
            causes.setdefault(why(result), KnownCause()).cells[result.cell] = None
        for finding in result.findings:
            if finding.known or result.status == "known":
                title = finding.cause or (finding.known.reason if finding.known else why(result))
                cause = causes.setdefault(title, KnownCause())
                cause.ops[finding.op] = cause.cells[result.cell] = None
                if finding.known:
                    cause.records[finding.known.id] = finding.known
    return dict(sorted(causes.items(), key=lambda item: -len(item[1].cells)))


def trend(report: Report) -> Trend:
    """The runs given, oldest first and ending with this one. A run given twice counts once."""
    earlier: list[Run] = []
    for run in filter(None, [*report.history, report.baseline]):
        if run != report.run and run not in earlier:
            earlier.append(run)
    if all(run.started for run in earlier):
        earlier.sort(key=lambda run: run.started or "")
    runs = [*earlier, report.run]
    statuses = [{result.cell: result.status for result in run.results} for run in runs]
    unsteady = {}
    for cell in dict.fromkeys(cell for by_cell in statuses for cell in by_cell):
        timeline: list[str] = [by_cell.get(cell, "untested") for by_cell in statuses]
        # A cell that was added and has kept one status since is no news.
        if len(set(dropwhile("untested".__eq__, timeline))) > 1:
            unsteady[cell] = timeline
    return Trend([(run, status_counts(run.results)) for run in runs], unsteady)


def moment(started: str | None) -> str:
    return f"{started[:16].replace('T', ' ')} UTC" if started else "undated"


def web_link(link: str | None) -> str | None:
    """The link if it is safe to follow: a `javascript:` address in a results file must stay text."""
    return link if link and link.startswith(("https://", "http://")) else None
