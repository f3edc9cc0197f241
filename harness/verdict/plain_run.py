"""Runs a case as a user would, with nothing recorded. That may select other kernels."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from harness.adapter.driver import Driver
from harness.ops.arrays import HostArray
from harness.referee import Audit
from harness.referee.defects import Defect, is_among
from harness.results import Finding

from .consequences import EarlierFaults, spoiled_in_its_pass
from .fingerprints import Digest, digest
from .rerun import settled


def plain_run(
    driver: Driver,
    recorded: Audit,
    defects: Sequence[Defect],
    digests: Sequence[Digest],
    first_step: Mapping[str, HostArray | None],
) -> tuple[list[Digest], list[Finding]]:
    """Each step's digest, and what only this run shows. A step whose bits differ is audited as one stretch."""
    case, established = driver.case, recorded.established
    # The referee can follow other maths through a stretch, but not a fault that it cannot compute.
    computable = {cause for each in established if not each.distortion for cause in each.causes}
    earlier = EarlierFaults(case, (defect for defect in defects if defect.cause not in computable), first_step)
    audit = Audit(driver.conditions, established, driver.announce_again, earlier.marked, recorded.counts)
    own = []
    with closing(driver.steps(recorded=False)) as case_steps:
        for case_step, other in zip(case_steps, digests, strict=True):
            own.append(digest(case, case_step))
            audit.step(case_step, judged=own[-1] != other)
    new = [defect.finding for defect in settled(audit, driver, recorded=False) if not is_among(defect, defects)]
    recorded.notes |= {f"without recording, {note}": None for note in audit.notes}
    for finding in new:
        finding.check = "plain"
        upstream = (defect for defect in defects if finding.tensor in spoiled_in_its_pass(case, defect))
        finding.downstream_of = [defect.finding.node for defect in upstream]
        finding.message += " It shows only in a run without recording."
    return own, new
