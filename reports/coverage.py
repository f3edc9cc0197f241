"""Coverage by op: what each cell proves of the ops, optimizers, schedules and clips that it uses."""

from collections import Counter
from dataclasses import dataclass, field

from harness.gate.coverage import is_cut_short, parts_not_judged
from harness.results import CaseInfo, Finding, Result, Run

from .summary import Grid

OUTCOMES = ("fail", "known", "pass", "untested")
"""The gravest first."""
_BLAMING = ("audit", "plain", "fault")
"""The other checks hold a case to what its author wrote or to another run, so they do not show an op to be wrong."""


@dataclass
class Covered:
    """The number of cases with each outcome, for one op on one adapter."""

    cases: Counter[str] = field(default_factory=Counter)
    not_judged: list[str] = field(default_factory=list)
    """The gradients, buffers and updates of it that no case judged."""

    @property
    def shown(self) -> tuple[str, int]:
        """The gravest outcome, and the number of cases that had it."""
        return next(((each, self.cases[each]) for each in OUTCOMES if self.cases[each]), ("untested", 0))

    def rank(self) -> int:
        return OUTCOMES.index(self.shown[0])


def coverage(run: Run, grid: Grid) -> dict[str, list[Covered]]:
    """A row an op, the gravest first, and a column an adapter."""
    names = {*run.catalogue, *(op for case in run.cases.values() for op in case.uses)}
    names |= {op for result in run.results for op in result.passed_ops or ()}
    table = {name: [Covered() for _ in grid.columns] for name in sorted(names)}
    for name, row in grid.rows.items():
        for column, result in enumerate(row):
            for op, outcome in outcomes(run.cases.get(name, CaseInfo()), result).items():
                table[op][column].cases[outcome] += 1
    for column, results in enumerate(zip(*grid.rows.values(), strict=True)):
        for op, parts in parts_not_judged(results).items():
            if op in table and table[op][column].shown[0] != "untested":
                table[op][column].not_judged = parts
    return dict(sorted(table.items(), key=lambda item: min(map(Covered.rank, item[1]), default=0)))


def totals(table: dict[str, list[Covered]], grid: Grid) -> dict[str, Counter[str]]:
    """By adapter, the number of ops with each outcome."""
    return {label: Counter(row[at].shown[0] for row in table.values()) for at, label in enumerate(grid.labels)}


def passed_in_part(table: dict[str, list[Covered]], grid: Grid) -> dict[str, int]:
    """By adapter, the number of passing ops of which some part was not judged."""
    return {
        label: sum(row[at].shown[0] == "pass" and bool(row[at].not_judged) for row in table.values())
        for at, label in enumerate(grid.labels)
    }


def outcomes(case: CaseInfo, result: Result | None) -> dict[str, str]:
    """The outcome of each op that the case uses."""
    found = dict.fromkeys(case.uses, "untested")
    if result is None:
        return found
    found |= dict.fromkeys(_passed(case, result), "pass")
    for finding in result.findings:
        if (op := _blamed(finding, found)) and found[op] != "fail":
            found[op] = "known" if finding.known or result.status == "known" else "fail"
    return found


def is_unexplained(case: CaseInfo, result: Result | None) -> bool:
    """Whether it is unexpected though none of its ops is at fault, as with a wrong `expect`."""
    return bool(result and result.is_unexpected() and case.uses) and "fail" not in outcomes(case, result).values()


def _blamed(finding: Finding, used: dict[str, str]) -> str | None:
    schedule = f"schedule_{finding.op}"
    op = schedule if finding.phase == "update" and schedule in used else finding.op
    return op if finding.check in _BLAMING and op in used else None


def _passed(case: CaseInfo, result: Result) -> list[str]:
    """A crash, even a known one, vouches for none of the case's ops."""
    if result.status not in ("pass", "known", "fail") or is_cut_short(result):
        return []
    if result.passed_ops is not None:
        return result.passed_ops
    # Format 1 does not say which ops were judged.
    is_audited = result.status == "pass" or any(finding.check == "audit" for finding in result.findings)
    return case.uses if is_audited else []
