"""Entries for the record of known differences, proposed from the findings of a run."""

import glob
import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from harness.results import CaseInfo, Finding, Result, Run
from harness.support.labels import split_label

from .difference import Difference

_TOLD_APART_BY_CAUSE = ("argument:", "factor", "offset", "lower_precision", "reversed", "transposed")
"""The variants whose cause holds a number, a type or an axis that the key does not."""
_VOLATILE = {
    r"0x[0-9a-fA-F]{6,}": "0x[0-9a-fA-F]+",
    r"(?<=made no progress for )[0-9.e+]+": "[0-9.e+]+",
    r"/[^\s'\"]*/parity-\w{8}\b": r"\S*/parity-\w+",
}
"""Parts of a fault's message that change from run to run, and the patterns that stand for them."""


class _UnrecordableError(Exception):
    pass


@dataclass(frozen=True)
class Refusal:
    result: Result
    problem: str
    why: str


def propose(run: Run) -> tuple[list[Difference], list[Refusal]]:
    """One entry for each distinct finding that is not recorded yet, and the findings that no entry can name."""
    seen: dict[str, list[tuple[Result, Finding]]] = {}
    refusals = []
    for result in filter(Result.is_unexpected, run.results):
        if not result.findings:
            why = "it was not met in a step of the case; mend the adapter or its installation"
            refusals.append(Refusal(result, result.reason or result.status, why))
        for finding in (each for each in result.findings if not each.known):
            try:
                behaviour = _behaviour(finding, result, run.cases.get(result.case, CaseInfo()))
            except _UnrecordableError as error:
                refusals.append(Refusal(result, finding.message, str(error)))
            else:
                seen.setdefault(json.dumps(behaviour), []).append((result, finding))
    return [_entry(json.loads(behaviour), sightings) for behaviour, sightings in seen.items()], refusals


def _behaviour(finding: Finding, result: Result, case: CaseInfo) -> dict[str, Any]:
    """The keys of an entry that say what happened. Findings for which they are equal share one entry."""
    if result.flaky:
        raise _UnrecordableError("it did not repeat when the cell ran again")
    try:
        version = Version(result.framework_version or "")
    except InvalidVersion:
        raise _UnrecordableError(f"the version {result.framework_version!r} is not one that pip can compare") from None
    what = _fault(finding, result, case) if finding.check == "fault" else _variant(finding)
    return {"versions": f"=={version}", "devices": [result.device], **what, "phase": finding.phase}


def _variant(finding: Finding) -> dict[str, Any]:
    if not (finding.variant and finding.cause):
        raise _UnrecordableError("it has no cause, so nothing would tell it from the next bug")
    keys = {"op": [finding.op], "variant": finding.variant}
    if not finding.variant.startswith(_TOLD_APART_BY_CAUSE):
        return keys
    if finding.first_cause:
        raise _UnrecordableError("its cause has other values in other places, so no one value can be pinned")
    return keys | {"cause": finding.cause}


def _fault(finding: Finding, result: Result, case: CaseInfo) -> dict[str, Any]:
    if result.status not in ("crash", "error", "timeout"):
        raise _UnrecordableError("the results do not say what kind of fault it was")
    ops = [finding.op] if finding.op else case.optimizers if finding.phase == "update" else case.ops
    # An exception's text tells it from others. One signal or hang is like the next.
    if not ops or (len(ops) > 1 and result.status != "error"):
        raise _UnrecordableError("its op is not known; cut the case down to one op, or have the adapter announce nodes")
    return {"op": ops, "status": result.status, "message": _pattern_of(finding.fault_text)}


def _pattern_of(text: str) -> str:
    """A regular expression for a message that ends in this text."""
    stand_ins, pattern, end = list(_VOLATILE.values()), "", 0
    for found in re.finditer("|".join(f"({volatile})" for volatile in _VOLATILE), text):
        assert found.lastindex
        pattern += re.escape(text[end : found.start()]) + stand_ins[found.lastindex - 1]
        end = found.end()
    return (pattern + re.escape(text[end:])).replace("\\ ", " ") + "$"


def _entry(behaviour: dict[str, Any], sightings: list[tuple[Result, Finding]]) -> Difference:
    adapters = list(dict.fromkeys(split_label(result.adapter)[0] for result, _ in sightings))
    result, finding = sightings[0]
    # An entry replaces an earlier one with its id, so the id depends on all that it says.
    digest = hashlib.sha256(json.dumps([sorted(adapters), behaviour]).encode()).hexdigest()[:6]
    words = re.findall(r"[A-Za-z0-9]+", f"{adapters[0]} {behaviour['op'][0]} {finding.variant or result.status}")
    return Difference(
        id="-".join([*words, digest]),
        adapters=[glob.escape(name) for name in adapters],
        reason=f"EDIT: say why this is acceptable. Seen in {result.case}: {finding.cause or finding.message}",
        **behaviour,
    )
