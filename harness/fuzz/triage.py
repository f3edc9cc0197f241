"""Sorts a fuzzer's findings into buckets by cause, and chooses the few results that are worth keeping."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from harness.case.model import Case
from harness.gate.changes import why
from harness.known.in_cases import ops_at_fault
from harness.known.record import KnownDifferences
from harness.results import Finding, Result
from harness.runner.targets import home_of
from harness.shrink.moves import Witness
from harness.shrink.symptom import Symptom

Key = tuple[object, ...]


@dataclass
class Bucket:
    """The findings that have one cause."""

    witness: Witness
    """The first to show it, or the shrunk case."""
    count: int = 0
    ops: dict[str, None] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def is_new(self) -> bool:
        return self.witness.finding.known is None


def cause_key(finding: Finding, adapter: str) -> Key:
    """A fitted number differs from case to case, so a cause counts by its variant."""
    if finding.known:
        return (finding.known.id,)
    symptom = Symptom.of(finding)
    return home_of(adapter), finding.op, finding.phase, finding.variant or symptom.cause


class Triage:
    """What it holds grows with the ops, adapters and causes, and not with the number of cases."""

    def __init__(self, known: KnownDifferences) -> None:
        self._entries = {entry.id: entry for entry in known.differences}
        self.buckets: dict[Key, Bucket] = {}
        self.statuses: Counter[str] = Counter()
        self.unsupported: Counter[str] = Counter()
        """By reason."""
        self.cases: dict[str, Case] = {}
        self.results: list[Result] = []
        self.exercised: set[str] = set()
        """The ops and optimizers that some adapter has run."""
        self._shown: set[Key] = set()

    def add(self, case: Case, result: Result) -> list[Bucket]:
        """Gives the buckets that this result begins."""
        self.statuses[result.status] += 1
        if result.status == "unsupported":
            self.unsupported[why(result)] += 1
        if result.status == "unjudged" and not result.findings:
            # Random values may leave an op's domain. Such a case is counted, and proves nothing.
            return []
        begun = []
        for finding in result.findings:
            key = cause_key(finding, result.adapter)
            if key not in self.buckets:
                begun.append(self.buckets.setdefault(key, Bucket(Witness(case, result, finding))))
            self.buckets[key].count += 1
            self.buckets[key].ops |= dict.fromkeys(self._ops(finding, case))
        if result.status not in ("skipped", "unsupported"):
            self.exercised.update(case.ops, case.optimizers)
        shown: set[Key] = {(each.op, each.phase, cause_key(each, result.adapter)) for each in result.findings}
        if result.status == "pass":
            shown = {(name,) for name in (*case.ops, *case.optimizers)}
        shown = {(result.adapter, *each) for each in shown or [("status", result.status)]}
        if not shown <= self._shown:
            self._shown |= shown
            self.keep(case, result)
        return begun

    def _ops(self, finding: Finding, case: Case) -> list[str]:
        if finding.op:
            return [finding.op]
        return ops_at_fault(self._entries[finding.known.id], finding, case) if finding.known else []

    def keep(self, case: Case, result: Result) -> None:
        self.cases[case.name] = case
        self.results.append(result)
