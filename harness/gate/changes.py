"""What happened to one cell between two runs, and whether that closes the gate."""

import math
import re
from dataclasses import dataclass
from enum import Enum

from harness.gate.coverage import ran
from harness.results import Finding, Result
from harness.support.releases import release_of

GROWTH_FACTOR = 2.0
GROWTH_FLOOR = 0.01
"""An error is listed as grown once it has doubled and uses more than this share of its allowance."""
WORSE_FACTOR = 10.0
"""An old failure is a new one once its error is this many times as large."""


class Kind(Enum):
    """The kinds of change in the order that a report lists them: (blocks, singular, plural)."""

    NOTHING_RAN = True, "nothing ran", ""
    INCOMPLETE = True, "the run is incomplete", ""
    LONE_SHARD = True, "only one shard of the run", ""
    MISSING = True, "requirement not met", "requirements not met"
    UNEXERCISED = True, "declared ops never exercised", ""
    BARELY_EXERCISED = True, "declared ops barely exercised", ""
    FAILURE = True, "unexpected result", "unexpected results"
    NEW_FAILURE = True, "new failure", "new failures"
    CHANGED_FAILURE = True, "failure that changed", "failures that changed"
    STRICT = True, "known difference in a strict run", "known differences in a strict run"
    KNOWN_CHANGED = True, "known difference that changed", "known differences that changed"
    KNOWN_GONE = True, "known difference that went away", "known differences that went away"
    LOST = True, "cell no longer tested", "cells no longer tested"
    JUDGED_LESS = True, "cell that lost coverage", "cells that lost coverage"
    WEAK_BASELINE = False, "the baseline is empty or incomplete", ""
    STILL_FAILING = False, "old failure", "old failures"
    FLAKY = False, "flaky cell", "flaky cells"
    FIXED = False, "fix", "fixes"
    NEW_KNOWN = False, "newly known difference", "newly known differences"
    GREW = False, "error that grew but still passes", "errors that grew but still pass"
    GAINED = False, "newly tested cell", "newly tested cells"

    def __init__(self, blocks: bool, singular: str, plural: str) -> None:
        self.blocks, self.singular, self.plural = blocks, singular, plural

    def counted(self, count: int) -> str:
        """Say "2 new failures". A kind without a plural is about the run as a whole and takes no number."""
        if not self.plural:
            return self.singular
        return f"{count:,} {self.singular if count == 1 else self.plural}"


@dataclass(frozen=True)
class Change:
    """One thing that the gate has to say, about a cell or, if `cell` is None, about the run."""

    kind: Kind
    message: str
    cell: tuple[str, str, str] | None = None
    before: Result | None = None
    after: Result | None = None


def why(result: Result) -> str:
    """The shortest true account of a cell that did not simply pass."""
    if not result.findings:
        return result.reason or "no reason was recorded"
    # In a failing cell, a known difference is not the news.
    first = min(result.findings, key=lambda finding: finding.known is not None)
    text = result.reason or first.message or f"{first.tensor} differs at step {first.step}"
    return f"{text} (cause: {first.cause})" if first.cause and first.cause not in text else text


def judge_alone(after: Result, strict: bool) -> tuple[Kind, str] | None:
    """Judge a cell when there is no baseline to excuse or accuse it."""
    if after.is_unexpected():
        return Kind.FAILURE, why(after)
    if after.is_unexpected(strict):
        return Kind.STRICT, why(after)
    return (Kind.FLAKY, "failed once, then did not") if after.flaky else None


def judge_against(before: Result | None, after: Result, strict: bool) -> tuple[Kind, str] | None:
    """Judge a cell against the same cell of the baseline, which is None if the baseline lacks it."""
    if after.is_unexpected():
        return _judge_failure(before, after)
    if after.is_unexpected(strict):
        return Kind.STRICT, why(after)
    if not ran(after):
        return (Kind.LOST, why(after)) if ran(before) else None
    if before is None or not ran(before):
        return (Kind.NEW_KNOWN, why(after)) if after.status == "known" else (Kind.GAINED, "passes")

    was_known, is_known = _known_symptoms(before), _known_symptoms(after)
    if mended := _mended(before, after):
        others = [finding for finding in before.findings if not (finding.known and finding.known.id in mended)]
        rest = before.model_copy(update={"findings": others, "status": before.status if others else "pass"})
        change = judge_against(rest, after, strict)
        return change if change and change[0].blocks else (Kind.FIXED, f"the framework has fixed {', '.join(mended)}")
    if was_known and not is_known:
        return Kind.KNOWN_GONE, f"update its record; it was: {why(before)}"
    if was_known - is_known or (before.status == "known" and is_known - was_known):
        return Kind.KNOWN_CHANGED, _difference(was_known, is_known)
    if is_known - was_known:
        return Kind.NEW_KNOWN, why(after)
    if after.flaky:
        return judge_alone(after, strict)
    if before.is_unexpected():
        return Kind.FIXED, f"it was: {why(before)}"
    old, new = before.worst_ratio, after.worst_ratio
    if old is not None and new is not None and new > GROWTH_FLOOR and new >= GROWTH_FACTOR * old:
        return Kind.GREW, f"the worst error went from {old:.2g} to {new:.2g} of its allowance"
    return None


def _mended(before: Result, after: Result) -> list[str]:
    """The known differences that are gone because the framework has fixed them, so that no record is out of date."""
    release, remaining = release_of(after.framework_version), {each.known.id for each in after.findings if each.known}
    gone = {each.known.id: each.known for each in before.findings if each.known and each.known.id not in remaining}
    return [
        name
        for name, known in gone.items()
        if name in after.fixed or (release and (fixed_in := release_of(known.fixed_in)) and release >= fixed_in)
    ]


def _judge_failure(before: Result | None, after: Result) -> tuple[Kind, str]:
    if before is None or not before.is_unexpected():
        return Kind.NEW_FAILURE, why(after)
    if before.status != after.status:
        return Kind.CHANGED_FAILURE, why(after)
    if before.flaky and not after.flaky:
        return Kind.CHANGED_FAILURE, f"it was flaky and now repeats: {why(after)}"
    # Where a timeout strikes depends on the machine's load, so any two are the same failure.
    if after.status != "timeout" and symptoms(after) - symptoms(before):
        return Kind.CHANGED_FAILURE, _difference(symptoms(before), symptoms(after))
    old = {_symptom(finding): finding for finding in before.findings}
    for finding in after.findings:
        if not finding.known and (how := _worsening(old.get(_symptom(finding), finding), finding)):
            return Kind.NEW_FAILURE, f"{finding.tensor} failed before, but {how}: {why(after)}"
    return Kind.STILL_FAILING, why(after)


def _worsening(old: Finding, new: Finding) -> str | None:
    """How a finding at the same place, and with the same cause or none, is no longer the same fault."""
    if _is_finite(old) and not _is_finite(new):
        return "is now NaN or infinite"
    # The float64 rerun has an allowance of its own, so its ratios do not compare with the first run's.
    was, now = (old.ratio, new.ratio) if old.rerun == new.rerun else (_largest_error(old), _largest_error(new))
    if was and now and now > WORSE_FACTOR * was:
        return f"its error is now {now / was:.3g} times as large"
    if spread := sorted(set(new.other_nodes) - set(old.other_nodes)):
        return f"the fault is now in {', '.join(spread)} too"
    return None


def _is_finite(finding: Finding) -> bool:
    values = [each.value for each in finding.worst if math.isfinite(each.expected)]
    return all(map(math.isfinite, [finding.ratio or 0.0, *values]))


def _largest_error(finding: Finding) -> float | None:
    return max((abs(each.value - each.expected) for each in finding.worst), default=None)


def symptoms(result: Result) -> set[str]:
    """What went wrong in a cell, less the steps and sizes that rounding may move from run to run."""
    found = {_symptom(finding) for finding in result.findings}
    found |= {f"comparison {entry.description}" for entry in result.comparisons if not entry.passed}
    if result.status in ("crash", "error") or (not found and result.status != "pass"):
        found.add(_without_numbers(result.reason or result.status))
    return found


def _known_symptoms(result: Result) -> set[str]:
    if result.status == "known":
        return symptoms(result)
    return {_symptom(finding) for finding in result.findings if finding.known}


def _symptom(finding: Finding) -> str:
    cause = finding.cause or "cause unknown"
    if finding.check == "fault":
        cause = _without_numbers(cause)
    keys = [finding.check, finding.stage, finding.variant, finding.known.id if finding.known else None]
    place = f"{finding.tensor} at {finding.node} ({finding.op}, {finding.phase})"
    return f"{place}: {cause} [{', '.join(filter(None, keys))}]"


def _without_numbers(text: str) -> str:
    """Mask addresses, process ids and the like, which differ between two runs of one crash."""
    return re.sub(r"0x[0-9a-fA-F]+|\d+", "#", text)


def _difference(before: set[str], after: set[str]) -> str:
    parts = [f"now {symptom}" for symptom in sorted(after - before)]
    parts += [f"no longer {symptom}" for symptom in sorted(before - after)]
    return "; ".join(parts)
