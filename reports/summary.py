"""The shapes and sentences that every format shares."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from harness.gate import Change
from harness.gate.changes import why
from harness.gate.coverage import ran
from harness.results import ComparisonResult, Count, Finding, Remark, Result, Run, Status, UnjudgedCalls
from harness.store import Report
from harness.support.text import counted

STATUSES: tuple[Status, ...] = (
    "pass",
    "known",
    "fail",
    "unjudged",
    "crash",
    "timeout",
    "error",
    "unsupported",
    "skipped",
)


class Column(NamedTuple):
    adapter: str
    device: str


class Grid:
    """A run as a table of cases by adapters, with None for a cell that has no result.

    The cells in `lost`, which only the baseline has, get their rows and columns too.
    """

    def __init__(self, run: Run, lost: Sequence[tuple[str, str, str]] = ()) -> None:
        places = [*(result.cell for result in run.results), *lost]
        present = dict.fromkeys(Column(adapter, device) for _, adapter, device in places)
        self.devices = list(dict.fromkeys(column.device for column in present)) or ["cpu"]
        tried = dict.fromkeys(column.adapter for column in present)
        order = list(dict.fromkeys([*run.adapters, *tried]))
        untried = [Column(name, self.devices[0]) for name in order if name not in tried]
        self.columns = sorted(
            [*present, *untried],
            key=lambda column: (self.devices.index(column.device), order.index(column.adapter)),
        )
        cells = {result.cell: result for result in run.results}
        cases = dict.fromkeys([*(case for case, _, _ in places), *run.cases])
        self.rows = {case: [cells.get((case, *column)) for column in self.columns] for case in cases}
        self.labels = [self.label(*column) for column in self.columns]

    def label(self, adapter: str, device: str) -> str:
        """The adapter's name, with the device wherever that tells columns apart."""
        return adapter if self.devices == [device] == ["cpu"] else f"{adapter}/{device}"

    def place(self, cell: tuple[str, str, str]) -> str:
        case, adapter, device = cell
        return f"{case} on {self.label(adapter, device)}"


def status_word(result: Result | None) -> str:
    if result is None:
        return "untested"
    remark = " (flaky)" if result.flaky else " (loosened)" if result.loosened else ""
    return result.status + (remark or " (in part)" * result.is_partial)


def status_counts(results: Iterable[Result]) -> dict[Status, int]:
    counts = Counter(result.status for result in results)
    return {status: counts[status] for status in STATUSES if counts[status]}


def verdict_line(report: Report) -> str:
    results = report.run.results
    counts = [f"{count:,} {status}" for status, count in status_counts(results).items()]
    if flaky := sum(result.flaky for result in results):
        counts.append(f"{flaky:,} of them flaky")
    tally = f" {counted(len(results), 'cell')}: {', '.join(counts)}." if results else ""
    return f"{report.judgement.headline}.{tally}"


def finding_sentence(finding: Finding) -> str:
    """The finding's own sentence, or one made from its fields, and always with its cause."""
    place = f"Step {finding.step}, node {finding.node} ({finding.op}), {finding.phase}"
    sentence = finding.message or f"{place}: {finding.tensor} differs."
    if finding.cause and finding.cause not in sentence:
        return f"{sentence} Cause: {finding.cause}."
    return sentence


def source_sentence(finding: Finding) -> str:
    own = f"At {finding.source}." if finding.source else ""
    other = f"In the reference, at {finding.other_source}." if finding.other_source else ""
    return f"{own} {other}".strip()


def remark_sentence(remark: Remark) -> str:
    return f"{remark.message} At {remark.source}." if remark.source else remark.message


def calls_sentence(entry: UnjudgedCalls) -> str:
    place = f", first at {entry.source}" if entry.source else ""
    reason = f": {entry.reason}" if entry.reason else ""
    return f"{counted(entry.calls, 'call')} of {entry.name}{place}{reason}"


def change_sentence(change: Change) -> str:
    """The gate's words, and the source lines of the finding that they are about."""
    findings = change.after.findings if change.after else []
    first = min(findings, key=lambda finding: finding.known is not None, default=None)
    return f"{change.message} {source_sentence(first)}".strip() if first else change.message


def comparison_sentence(comparison: ComparisonResult) -> str:
    parts = [f"{comparison.description} ({comparison.tolerance}) {'holds' if comparison.passed else 'fails'}"]
    if comparison.largest_difference is not None:
        parts.append(f"largest difference {comparison.largest_difference:.3g}")
    return "; ".join(filter(None, [*parts, comparison.detail]))


def loosened_notes(run: Run) -> list[str]:
    """A pass under a wider allowance proves less, so even the short formats say why it was widened."""
    notes = (
        f"{result.case}: {note}"
        for result in run.results
        for note in result.notes
        if note.startswith(tuple(f"{tensor} " for tensor in result.loosened))
    )
    return list(dict.fromkeys(notes))


def values_tally(run: Run) -> str:
    count = sum((result.total_count for result in run.results), Count())
    calls = sum(entry.calls for result in run.results for entry in result.unjudged_calls)
    parts = [f"{count.text}." if count.total else "", f"{counted(calls, 'call')} not judged." if calls else ""]
    return " ".join(filter(None, parts))


def judged_in_part(run: Run, grid: Grid) -> list[str]:
    """A sentence for each case of which an otherwise green cell left values unjudged."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in run.results:
        if not result.is_unexpected() and (count := result.total_count).not_judged:
            groups.setdefault((result.case, count.text), []).append(grid.label(result.adapter, result.device))
    return [f"{case} on {', '.join(labels)}: {text}" for (case, text), labels in groups.items()]


def version_notes(run: Run) -> list[str]:
    """Which recorded differences a framework has mended, and which releases are newer than the record."""
    fixed, untried = [], []
    for result in run.results:
        release = f"{result.adapter} {result.framework_version}"
        fixed += [f"Fixed: {name}. On {release}, {result.case} no longer shows it." for name in result.fixed]
        if any(finding.known and finding.known.new_version for finding in result.findings):
            untried.append(f"{release} is newer than any release tried. Its known differences behave as recorded.")
    return list(dict.fromkeys([*fixed, *untried]))


def comparisons_tally(run: Run) -> str:
    outcomes = [entry.passed for result in run.results for entry in result.comparisons]
    return f"Direct comparisons: {sum(outcomes):,} of {len(outcomes):,} hold." if outcomes else ""


def own_reason(result: Result) -> str | None:
    """The cell's reason, unless it only repeats its findings or their known differences."""
    known = dict.fromkeys(finding.known.reason for finding in result.findings if finding.known)
    told = [*map(finding_sentence, result.findings), " ".join(known)]
    return None if any((result.reason or "") in text for text in told) else result.reason


def account(result: Result) -> Iterator[str]:
    """All that there is to say of a cell, a sentence at a time."""
    if reason := own_reason(result):
        yield reason
    for finding in result.findings:
        yield finding_sentence(finding)
        if lines := source_sentence(finding):
            yield lines
        if finding.other_nodes:
            yield f"The same fault is in {', '.join(finding.other_nodes)}."
        if finding.known:
            link = f" ({finding.known.link})" if finding.known.link else ""
            remedy = f" It is fixed in {finding.known.fixed_in}." if finding.known.fixed_in else ""
            yield f"Known as {finding.known.id}: {' '.join(finding.known.reason.split())}{link}{remedy}"
    for comparison in result.comparisons:
        yield f"Comparison: {comparison_sentence(comparison)}"
    yield from (sentence for sentence in result.unjudged if sentence not in (result.reason or ""))
    if result.total_count.not_judged:
        yield f"{result.total_count.text}."
    yield from asides(result)
    yield from (f"Note: {note}" for note in result.notes)


def asides(result: Result) -> Iterator[str]:
    """What a reader of a green cell must be told too: what it covered, what it did not, and the remarks."""
    yield from (f"{heading}: {text}" for heading, text in result.scope.items())
    yield from (f"Not judged: {calls_sentence(entry)}" for entry in result.unjudged_calls)
    yield from (f"Remark: {remark_sentence(remark)}" for remark in result.remarks)


def transition(change: Change, report: Report) -> str:
    """Say "pass → fail", or only the status where there is nothing to set it against."""
    before, after = (result.status if result else status_word(None) for result in (change.before, change.after))
    return f"{before} → {after}" if report.baseline and before != after else after


def not_run(run: Run, grid: Grid) -> list[str]:
    """A sentence for each reason that kept cells from running."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in run.results:
        if not ran(result):
            groups.setdefault((result.status, why(result)), []).append(result)
    sentences = []
    for (status, reason), results in groups.items():
        cases = list(dict.fromkeys(result.case for result in results))
        labels = dict.fromkeys(grid.label(result.adapter, result.device) for result in results)
        which = ", ".join(cases) if len(cases) <= 3 else counted(len(cases), "case")
        sentences.append(f"{which} {status} on {', '.join(labels)}: {reason}")
    return sentences


def settings(run: Run) -> dict[str, str]:
    """The environment, and each adapter's version and flags, as one flat table."""
    found: dict[str, dict[str, None]] = {}
    pending: list[tuple[str, object]] = list(run.environment.items())
    grid = Grid(run)
    for result in run.results:
        label = grid.label(result.adapter, result.device)
        if result.framework_version:
            pending.append((f"{label} version", result.framework_version))
        pending += [(f"{label} {flag}", value) for flag, value in result.flags.items()]
    for key, value in pending:
        if isinstance(value, dict):
            pending += [(f"{key} {inner}", item) for inner, item in value.items()]
        else:
            found.setdefault(key, {})[value if isinstance(value, str) else json.dumps(value)] = None
    return {key: ", ".join(values) for key, values in found.items()}


def changed_settings(before: Run, after: Run) -> list[Sequence[str]]:
    """Rows of (setting, old value, new value)."""
    old, new = settings(before), settings(after)
    return [(key, old.get(key, "-"), new.get(key, "-")) for key in old | new if old.get(key) != new.get(key)]
