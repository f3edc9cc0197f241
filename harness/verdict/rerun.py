"""Settles an audit's doubts in float64, where rounding shrinks by nine digits and a difference in the maths stays."""

from collections.abc import Collection, Iterable
from contextlib import closing

from harness.adapter import Case
from harness.adapter.driver import Driver, FrameworkError
from harness.errors import UnsupportedError
from harness.referee import Audit
from harness.referee.defects import Defect, merged
from harness.referee.doubts import VISIBLE, Doubts
from harness.referee.half_causes import OF_HALF_PRECISION


def settled(audit: Audit, driver: Driver, recorded: bool) -> list[Defect]:
    """The audit's findings, and those that the rerun adds. It clears none: a fault may be float32's alone."""
    defects = list(audit.certain.found)
    certain = {key for defect in defects if defect.cause not in OF_HALF_PRECISION for key in defect.keys}
    # Or else a difference that shows at every step would have all of them run again, for another tensor's doubt.
    doubts = audit.doubts.without(certain - {key for defect in audit.faint.found for key in defect.keys})
    if not doubts.keys:
        return defects
    try:
        confirmed = _confirmed(audit, doubts, driver, recorded, ())
        if confirmed:
            # The difference may have begun, too small to doubt, at a step or tensor that the rerun left out.
            earlier = range(max(defect.finding.step for defect in confirmed) + 1)
            confirmed = _confirmed(audit, doubts, driver, recorded, earlier)
        intermittent = _intermittent(audit, driver, recorded, confirmed)
    except (FrameworkError, UnsupportedError):
        audit.notes["the float64 rerun of doubtful results was not possible"] = None
        confirmed = audit.faint.found
    else:
        confirmed = [defect for defect in confirmed if all(defect.keys.isdisjoint(each.keys) for each in intermittent)]
        confirmed += [defect for defect in intermittent if defect in audit.faint.found]
        explained = {key for defect in confirmed for key in defect.keys}
        confirmed += [defect for defect in audit.faint.found if explained.isdisjoint(defect.keys)]
    return merged(defects, confirmed)


def _first_step(defects: Iterable[Defect], like: Defect) -> int | None:
    return min((defect.finding.step for defect in defects if not defect.keys.isdisjoint(like.keys)), default=None)


def _intermittent(audit: Audit, driver: Driver, recorded: bool, confirmed: list[Defect]) -> list[Defect]:
    """The failures that the rerun would date back, but that float32 does not repeat either.

    Rounding is the same in every run. A fault that depends on a count of calls is not, so no rerun speaks for it.
    """
    failures, overruled, steps = [*audit.certain.found, *audit.faint.found], [], set()
    for defect in failures:
        step, earlier = defect.finding.step, _first_step(confirmed, defect)
        if earlier is not None and earlier < step:
            overruled.append(defect)
            steps |= {_first_step(failures, defect) or 0, earlier}
    if not overruled:
        return []
    again = _audit_again(audit, driver.case, driver, recorded, steps, Doubts())
    repeated = [*again.certain.found, *again.faint.found]
    return [defect for defect in overruled if _first_step(repeated, defect) != _first_step(failures, defect)]


def _audit_again(
    first: Audit, case: Case, driver: Driver, recorded: bool, steps: Collection[int], doubts: Doubts
) -> Audit:
    """Audit `steps` in full, and of the other steps what is in doubt."""
    driver = Driver(case, driver.adapter, driver.device, driver.announce)
    again = Audit(driver.conditions, first.given, driver.announce_again, first.mark)
    doubted = doubts.steps
    last = max([*steps, *doubted])
    with closing(driver.steps(recorded)) as case_steps:
        for case_step in case_steps:
            index = case_step.index
            again.step(case_step, index in steps or index in doubted, None if index in steps else doubts.keys)
            if index >= last:
                break
    return again


def _confirmed(audit: Audit, doubts: Doubts, driver: Driver, recorded: bool, steps: Collection[int]) -> list[Defect]:
    again = _audit_again(audit, driver.case.in_float64(), driver, recorded, steps, doubts)
    stays = {key for key in doubts.keys if again.largest_errors.get(key, 0) >= VISIBLE}
    confirmed = [defect for defect in again.certain.found if not stays.isdisjoint(defect.keys)]
    narrowest = min(driver.case.half_dtypes, default="float32").capitalize()
    for defect in confirmed:
        defect.finding.rerun = True
        defect.finding.message += f" {narrowest} does not show it clearly; these figures are from a rerun in float64."
    return confirmed
