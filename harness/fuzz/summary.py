"""What `parity fuzz` prints at the end."""

from collections.abc import Iterator

from tabulate import tabulate

from harness.ops import OPS, RULES

from .triage import Bucket, Triage

_WIDEST_CAUSE = 70


def summary(triage: Triage, cases: int) -> Iterator[str]:
    known = [bucket for bucket in triage.buckets.values() if not bucket.is_new]
    new = [bucket for bucket in triage.buckets.values() if bucket.is_new]
    if rows := sorted(map(_row, known)):
        yield tabulate(rows, ("known difference", "seen", "ops"), maxcolwidths=[None, None, _WIDEST_CAUSE]) + "\n"
    for bucket in triage.buckets.values():
        if bucket.files or bucket.is_new:
            witness = bucket.witness
            yield f"{'NEW' if bucket.is_new else 'Known'} on {witness.result.adapter}, seen {bucket.count:,} times:"
            yield from (f"  {line}" for line in (witness.finding.message, *map(str, bucket.files), *bucket.remarks))
            yield ""
    for result in triage.results:
        if result.is_unexpected() and not result.findings:
            yield f"{result.case} on {result.adapter}: {result.status}: {result.reason}\n"
    statuses = ", ".join(f"{count:,} {status}" for status, count in triage.statuses.most_common()) or "no results"
    ops, rules = (len(triage.exercised.intersection(table)) for table in (OPS, RULES))
    yield f"{cases:,} cases, over {ops} of {len(OPS)} ops and {rules} of {len(RULES)} optimizers: {statuses}."
    # A finding that did not repeat may belong to another op.
    repeatable = [bucket for bucket in triage.buckets.values() if not bucket.witness.result.flaky]
    differing = sorted({op for bucket in repeatable for op in bucket.ops})
    yield f"Differences in {len(differing)} ops and optimizers{': ' * bool(differing)}{', '.join(differing)}."
    yield f"Causes: {len(known)} known, {len(new)} new."


def _row(bucket: Bucket) -> tuple[str, int, str]:
    assert bucket.witness.finding.known
    return bucket.witness.finding.known.id, bucket.count, ", ".join(sorted(bucket.ops))
