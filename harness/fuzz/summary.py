"""What `parity fuzz` prints at the end."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tabulate import tabulate

from harness.ops import OPS, RULES
from harness.support.text import listed, printable

from .triage import Bucket, Triage

_WIDEST_CAUSE = 70
_MOST_REASONS = 3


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
    yield from _why_unsupported(triage.unsupported)
    # A finding that did not repeat may belong to another op.
    repeatable = [bucket for bucket in triage.buckets.values() if not bucket.witness.result.flaky]
    differing = sorted({op for bucket in repeatable for op in bucket.ops})
    noun = "op or optimizer" if len(differing) == 1 else "ops and optimizers"
    yield f"Differences in {len(differing)} {noun}{': ' * bool(differing)}{', '.join(differing)}."
    yield f"Causes: {len(known)} known, {len(new)} new."


def _why_unsupported(reasons: Counter[str]) -> Iterator[str]:
    """The commonest. Those that differ in one word, such as a kernel's name, share a line."""
    left = reasons.copy()
    for _ in range(_MOST_REASONS):
        families: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for reason, count in left.items():
            for word in re.finditer(r"\S+", reason):
                families[reason[: word.start()], reason[word.end() :]][word[0]] = count
        if not families:
            break
        (start, end), words = max(families.items(), key=lambda family: family[1].total())
        names = listed([word for word, _ in words.most_common()])
        yield printable(f"  {words.total():,} unsupported: {start}{names if len(words) == 1 else f'({names})'}{end}")
        left -= Counter({start + word + end: count for word, count in words.items()})
    if left:
        yield f"  {left.total():,} unsupported for other reasons"


def _row(bucket: Bucket) -> tuple[str, int, str]:
    assert bucket.witness.finding.known
    return bucket.witness.finding.known.id, bucket.count, ", ".join(sorted(bucket.ops)) or "(not placed)"
