"""The verdict on a whole run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from harness.gate.changes import Change, Kind, judge_against, judge_alone, why
from harness.gate.coverage import lost_coverage, ran, unexercised_text, was_checked
from harness.results import CaseInfo, Result, Run


@dataclass(frozen=True)
class Judgement:
    changes: tuple[Change, ...]
    strict: bool

    @property
    def passed(self) -> bool:
        return not any(change.kind.blocks for change in self.changes)

    def by_kind(self) -> dict[Kind, list[Change]]:
        """The changes of each kind that occurs, the gravest kind first."""
        groups: dict[Kind, list[Change]] = {kind: [] for kind in Kind}
        for change in self.changes:
            groups[change.kind].append(change)
        return {kind: changes for kind, changes in groups.items() if changes}

    @property
    def headline(self) -> str:
        groups = self.by_kind()
        parts = [kind.counted(len(changes)) for kind, changes in groups.items() if kind.blocks]
        if not parts and Kind.STILL_FAILING in groups:
            parts = ["nothing new", Kind.STILL_FAILING.counted(len(groups[Kind.STILL_FAILING]))]
        parts = parts or ["nothing unexpected"]
        if Kind.WEAK_BASELINE in groups:
            parts.append(f"but {Kind.WEAK_BASELINE.singular}")
        return ", ".join(parts).capitalize()


def judge(run: Run, baseline: Run | None = None, *, require: Sequence[str] = (), strict: bool = False) -> Judgement:
    """Judge `run`, against `baseline` if there is one.

    Each of `require` is an adapter, a device or `adapter/device` on which some cell must have been judged.
    With `strict`, or if the run itself was strict, known differences block too.
    """
    strict = strict or run.strict
    changes = [*_about_the_run(run, baseline), *_unmet(run, require)]
    old_cells = {result.cell: result for result in baseline.results} if baseline else {}
    for after in run.results:
        before = old_cells.get(after.cell)
        outcome = judge_against(before, after, strict) if baseline else judge_alone(after, strict)
        # A real failure is graver news. Anything milder, and above all a fix, may be due to what is no longer judged.
        mild = outcome is None or not outcome[0].blocks or outcome[0] is Kind.KNOWN_GONE or after.status == "unjudged"
        if mild and baseline and before and ran(before) and ran(after):
            cases = (each.cases.get(after.case, CaseInfo()) for each in (baseline, run))
            if losses := list(lost_coverage(before, after, *cases)):
                outcome = Kind.JUDGED_LESS, "; ".join(losses)
        if outcome:
            changes.append(_annotated(Change(*outcome, after.cell, before, after), run, baseline))
    if baseline:
        changes += [*_vanished(run, baseline), *_about_the_baseline(baseline)]
    return Judgement(tuple(changes), strict)


def _about_the_run(run: Run, baseline: Run | None) -> Iterator[Change]:
    is_shard = run.shard is not None and run.shard.count > 1
    if not any(map(ran, run.results)):
        # With more shards than cases, some are empty.
        if run.results or not is_shard:
            yield Change(Kind.NOTHING_RAN, "every cell was skipped or unsupported" if run.results else "no cells")
    elif baseline and not any(was_checked(result) or result.status == "known" for result in run.results):
        yield Change(Kind.NOTHING_RAN, "no cell got as far as a step that was judged")
    if not run.complete:
        yield Change(Kind.INCOMPLETE, "it was interrupted, or a shard is missing")
    if run.shard and is_shard:
        message = f"this is shard {run.shard.index} of {run.shard.count}; join them with `parity merge`"
        yield Change(Kind.LONE_SHARD, message)
    if run.unexercised:
        yield Change(Kind.UNEXERCISED, unexercised_text(run))
    if run.barely_exercised:
        message = f"too few of the generated cases were judged for {', '.join(run.barely_exercised)}"
        yield Change(Kind.BARELY_EXERCISED, message)


def _about_the_baseline(baseline: Run) -> Iterator[Change]:
    if not any(map(ran, baseline.results)):
        problem = "nothing ran in it"
    elif not baseline.complete:
        problem = "it was interrupted, or lacks a shard"
    elif baseline.shard and baseline.shard.count > 1:
        problem = f"it is only shard {baseline.shard.index} of {baseline.shard.count}"
    else:
        return
    yield Change(Kind.WEAK_BASELINE, f"{problem}, so coverage that was lost may go unseen")


def _unmet(run: Run, require: Sequence[str]) -> Iterator[Change]:
    for name in dict.fromkeys([*require, *run.required]):
        cells = [result for result in run.results if name in _names(result)]
        if name in require and not any(map(was_checked, cells)):
            reason = why(cells[0]) if cells else "the run has no such adapter or device"
            yield Change(Kind.MISSING, f"nothing was checked on {name}: {reason}")
        elif absent := _absence(name, cells, run):
            yield Change(Kind.MISSING, f"{name} was asked for, but did not run: {why(absent)}")


def _absence(name: str, cells: Sequence[Result], run: Run) -> Result | None:
    """A cell that shows `name` to be missing. An adapter is not missing just because it supports none of the cases."""
    if not cells:
        return next((result for result in run.results if result.case == name and not ran(result)), None)
    if any(map(ran, cells)):
        return None
    return next((result for result in cells if result.status == "skipped" or result.device != "cpu"), None)


def _names(result: Result) -> tuple[str, str, str]:
    return result.adapter, result.device, f"{result.adapter}/{result.device}"


def _vanished(run: Run, baseline: Run) -> Iterator[Change]:
    cells = {result.cell for result in run.results}
    cases = {result.case for result in run.results}
    for before in baseline.results:
        if before.case not in cases:
            yield Change(Kind.LOST, "the case is gone from the run", before.cell, before)
        elif before.cell not in cells and ran(before):
            yield Change(Kind.LOST, "the case was not run on this adapter and device", before.cell, before)


def _annotated(change: Change, run: Run, baseline: Run | None) -> Change:
    """Add what a reader would look up next: whether it repeats, and what else changed under the cell."""
    before, after = change.before, change.after
    assert after is not None
    remarks = ["flaky: it did not repeat"] if after.flaky and change.kind is not Kind.FLAKY else []
    if before and baseline:
        versions = before.framework_version, after.framework_version
        if all(versions) and versions[0] != versions[1]:
            remarks.append(f"version {versions[0]} → {versions[1]}")
        old_case, new_case = baseline.cases.get(after.case), run.cases.get(after.case)
        if old_case and new_case and old_case.hash != new_case.hash:
            remarks.append("the case was edited")
    return replace(change, message=f"{change.message} ({'; '.join(remarks)})") if remarks else change
