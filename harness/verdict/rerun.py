"""Settles an audit's doubts in float64, where rounding shrinks by nine digits and a difference in the maths stays."""

from collections.abc import Container
from contextlib import closing

from harness.adapter.driver import Driver, FrameworkError
from harness.errors import UnsupportedError

from .audit import Audit
from .doubts import VISIBLE
from .ledger import Entry


def settled(audit: Audit, driver: Driver, recorded: bool) -> list[Entry]:
    """The audit's findings: those that were certain, and those that the rerun confirms."""
    doubts, entries = audit.doubts, list(audit.ledger.entries)
    certain = {key for entry in entries for key in entry.keys}
    if doubts.keys <= certain and not audit.provisional.entries:
        return entries
    try:
        confirmed = _confirmed(audit, driver, recorded, doubts.steps)
        if confirmed and len(doubts.steps) <= max(doubts.steps):
            # The difference may have begun, too small to doubt, at a step that the rerun left out.
            confirmed = _confirmed(audit, driver, recorded, range(max(doubts.steps) + 1))
    except (FrameworkError, UnsupportedError):
        audit.notes["the float64 rerun of doubtful results was not possible"] = None
        confirmed = audit.provisional.entries
    else:
        explained = {key for entry in confirmed for key in entry.keys}
        for entry in audit.provisional.entries:
            if not explained.isdisjoint(entry.keys):
                continue
            if any(doubts.is_systematic(key, audit.steps_judged) for key in entry.keys):
                confirmed.append(entry)
            else:
                tensor = entry.finding.tensor
                audit.notes[f"{tensor} is past its allowance by rounding alone: it agrees in float64"] = None
    for entry in confirmed:
        twin = next((other for other in entries if _same_root(entry, other)), None)
        if twin is None or entry.order < twin.order:
            entries = [other for other in entries if other is not twin] + [entry]
    return entries


def _same_root(first: Entry, second: Entry) -> bool:
    """A tensor that failed for certain may show a second, fixed difference; anything else is the first again."""
    causes = [entry.cause for entry in (first, second)]
    if causes[0] and causes[1] and causes[0].key == causes[1].key:
        return first.finding.op == second.finding.op or not first.sites.isdisjoint(second.sites)
    vague = [cause is None or cause.fitted for cause in causes]
    return not first.sites.isdisjoint(second.sites) and (all(vague) or (any(vague) and first.keys <= second.keys))


def _confirmed(audit: Audit, driver: Driver, recorded: bool, steps: Container[int]) -> list[Entry]:
    case = driver.case.in_float64()
    again = Audit(case, driver.adapter, driver.device, alive=driver.announce_again)
    with closing(Driver(case, driver.adapter, driver.device, driver.announce).moments(recorded)) as moments:
        for moment in moments:
            again.step(moment, judged=moment.step.index in steps)
            if moment.step.index >= max(audit.doubts.steps):
                break
    stays = {key for key in audit.doubts.keys if again.largest_errors.get(key, 0) >= VISIBLE}
    confirmed = [entry for entry in again.ledger.entries if not stays.isdisjoint(entry.keys)]
    for entry in confirmed:
        entry.finding.message += " It is close to rounding in float32; these figures are from a rerun in float64."
    return confirmed
