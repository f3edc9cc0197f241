"""Runs a case as a user would, with nothing recorded. That may select other kernels."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from harness.adapter.driver import Driver
from harness.ops.arrays import Array
from harness.results import Finding

from .audit import Audit
from .consequences import EarlierFaults
from .fingerprints import digest
from .hypotheses import Cause
from .ledger import Entry
from .rerun import settled


def plain_run(
    driver: Driver, recorded: Audit, entries: Sequence[Entry], digests: Sequence[bytes], first_step: Mapping[str, Array]
) -> tuple[list[bytes], list[Finding]]:
    """Each step's digest, and what only this run shows. A step whose bits differ is audited as one stretch."""
    case, established = driver.case, recorded.established
    # The referee can follow other maths through a stretch, but not a fault that it cannot compute.
    computable = {cause for each in established if not each.distortion for cause in each.causes}
    earlier = EarlierFaults(case, (entry for entry in entries if entry.cause not in computable), first_step)
    audit = Audit(case, driver.adapter, driver.device, established, driver.announce_again, earlier, recorded.counts)
    own = []
    with closing(driver.moments(recorded=False)) as moments:
        for moment, other in zip(moments, digests, strict=True):
            own.append(digest(case, moment))
            audit.step(moment, judged=own[-1] != other)
    new = [entry.finding for entry in settled(audit, driver, recorded=False) if not _is_among(entry, entries)]
    recorded.notes |= {f"without recording, {note}": None for note in audit.notes}
    for finding in new:
        finding.check = "plain"
        finding.message += " It shows only in a run without recording."
    return own, new


def _is_among(entry: Entry, others: Sequence[Entry]) -> bool:
    """The same cause at another node, or with another number, is another fault."""

    def is_same(cause: Cause | None) -> bool:
        return bool(
            cause and entry.cause and cause.key == entry.cause.key and (cause == entry.cause or not cause.fitted)
        )

    return any(
        any(map(is_same, (other.cause, *other.rivals)))
        and (other.finding.op == entry.finding.op or not other.sites.isdisjoint(entry.sites))
        for other in others
    )
