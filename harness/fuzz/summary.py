"""What `parity fuzz` prints at the end."""

from collections.abc import Iterator

from tabulate import tabulate

from harness.ops import OPS, RULES

from .tally import Group, Tally

_WIDEST_CAUSE = 70


def summary(tally: Tally, cases: int) -> Iterator[str]:
    known = [group for group in tally.groups.values() if not group.is_new]
    new = [group for group in tally.groups.values() if group.is_new]
    if rows := sorted(map(_row, known)):
        yield tabulate(rows, ("known difference", "seen", "ops"), maxcolwidths=[None, None, _WIDEST_CAUSE]) + "\n"
    for group in tally.groups.values():
        if group.files or group.is_new:
            witness = group.witness
            yield f"{'NEW' if group.is_new else 'Known'} on {witness.result.adapter}, seen {group.count:,} times:"
            yield from (f"  {line}" for line in (witness.finding.message, *map(str, group.files), *group.remarks))
            yield ""
    for result in tally.results:
        if result.is_unexpected() and not result.findings:
            yield f"{result.case} on {result.adapter}: {result.status}: {result.reason}\n"
    statuses = ", ".join(f"{count:,} {status}" for status, count in tally.statuses.most_common()) or "no results"
    ops, rules = (len(tally.exercised.intersection(table)) for table in (OPS, RULES))
    yield f"{cases:,} cases, over {ops} of {len(OPS)} ops and {rules} of {len(RULES)} optimizers: {statuses}."
    # A finding that did not repeat may belong to another op.
    repeatable = [group for group in tally.groups.values() if not group.witness.result.flaky]
    differing = sorted({op for group in repeatable for op in group.ops})
    yield f"Differences in {len(differing)} ops and optimizers{': ' * bool(differing)}{', '.join(differing)}."
    yield f"Causes: {len(known)} known, {len(new)} new."


def _row(group: Group) -> tuple[str, int, str]:
    assert group.witness.finding.known
    return group.witness.finding.known.id, group.count, ", ".join(sorted(group.ops))
