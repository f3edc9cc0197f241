"""Settles an audit's doubts in float64, where rounding shrinks by nine digits and a difference in the maths stays."""

from collections.abc import Collection, Iterable
from contextlib import closing

from harness.adapter import Case
from harness.adapter.driver import Driver, FrameworkError
from harness.errors import UnsupportedError

from .audit import Audit
from .doubts import VISIBLE, Doubts
from .ledger import Entry


def settled(audit: Audit, driver: Driver, recorded: bool) -> list[Entry]:
    """The audit's findings, and those that the rerun adds. It clears none: a fault may be float32's alone."""
    doubts, entries = audit.doubts, list(audit.ledger.entries)
    certain = {key for entry in entries for key in entry.keys}
    if doubts.keys <= certain and not audit.provisional.entries:
        return entries
    try:
        confirmed = _confirmed(audit, driver, recorded, ())
        if confirmed:
            # The difference may have begun, too small to doubt, at a step or tensor that the rerun left out.
            confirmed = _confirmed(audit, driver, recorded, range(max(entry.finding.step for entry in confirmed) + 1))
        intermittent = _intermittent(audit, driver, recorded, confirmed)
    except (FrameworkError, UnsupportedError):
        audit.notes["the float64 rerun of doubtful results was not possible"] = None
        confirmed = audit.provisional.entries
    else:
        confirmed = [entry for entry in confirmed if all(entry.keys.isdisjoint(each.keys) for each in intermittent)]
        confirmed += [entry for entry in intermittent if entry in audit.provisional.entries]
        explained = {key for entry in confirmed for key in entry.keys}
        confirmed += [entry for entry in audit.provisional.entries if explained.isdisjoint(entry.keys)]
    for entry in confirmed:
        twin = next((other for other in entries if _same_root(entry, other)), None)
        first, later = (entry, twin) if twin is None or entry.order < twin.order else (twin, entry)
        if later and later.finding.op == first.finding.op:
            nodes = [first.finding.node, *first.finding.other_nodes, later.finding.node, *later.finding.other_nodes]
            first.finding.other_nodes = list(dict.fromkeys(nodes))[1:]
        entries = [other for other in entries if other is not twin] + [first]
    return entries


def _same_root(first: Entry, second: Entry) -> bool:
    """A tensor that failed for certain may show a second, fixed difference; anything else is the first again."""
    causes = [entry.cause for entry in (first, second)]
    if causes[0] and causes[1] and causes[0].key == causes[1].key:
        return first.finding.op == second.finding.op or not first.sites.isdisjoint(second.sites)
    vague = [cause is None or cause.fitted for cause in causes]
    return not first.sites.isdisjoint(second.sites) and (all(vague) or (any(vague) and first.keys <= second.keys))


def _first_step(entries: Iterable[Entry], like: Entry) -> int | None:
    return min((entry.finding.step for entry in entries if not entry.keys.isdisjoint(like.keys)), default=None)


def _intermittent(audit: Audit, driver: Driver, recorded: bool, confirmed: list[Entry]) -> list[Entry]:
    """The failures that the rerun would date back, but that float32 does not repeat either.

    Rounding is the same in every run. A fault that depends on a count of calls is not, so no rerun speaks for it.
    """
    failures, overruled, steps = [*audit.ledger.entries, *audit.provisional.entries], [], set()
    for entry in failures:
        step, earlier = entry.finding.step, _first_step(confirmed, entry)
        if earlier is not None and earlier < step:
            overruled.append(entry)
            steps |= {_first_step(failures, entry) or 0, earlier}
    if not overruled:
        return []
    again = _audit_again(audit, driver.case, driver, recorded, steps, Doubts())
    repeated = [*again.ledger.entries, *again.provisional.entries]
    return [entry for entry in overruled if _first_step(repeated, entry) != _first_step(failures, entry)]


def _audit_again(
    first: Audit, case: Case, driver: Driver, recorded: bool, steps: Collection[int], doubts: Doubts
) -> Audit:
    """Audit `steps` in full, and of the other steps what is in doubt."""
    again = Audit(case, driver.adapter, driver.device, first.given, driver.announce_again, first.earlier)
    last = max([*steps, *doubts.steps])
    with closing(Driver(case, driver.adapter, driver.device, driver.announce).moments(recorded)) as moments:
        for moment in moments:
            index = moment.step.index
            again.step(moment, index in steps or index in doubts.steps, None if index in steps else doubts.keys)
            if index >= last:
                break
    return again


def _confirmed(audit: Audit, driver: Driver, recorded: bool, steps: Collection[int]) -> list[Entry]:
    again = _audit_again(audit, driver.case.in_float64(), driver, recorded, steps, audit.doubts)
    stays = {key for key in audit.doubts.keys if again.largest_errors.get(key, 0) >= VISIBLE}
    confirmed = [entry for entry in again.ledger.entries if not stays.isdisjoint(entry.keys)]
    for entry in confirmed:
        entry.finding.rerun = True
        entry.finding.message += " It is close to rounding in float32; these figures are from a rerun in float64."
    return confirmed
