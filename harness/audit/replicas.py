"""Finds replicas whose weights drift apart between ranks."""

import numpy as np

from harness.results import Finding, Remark
from parity_recorder.events import Step, Weight


class Replicas:
    """Ranks hold replicas if they are wrapped so, start alike, or share their gradients. Shards do none of these."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.remarks: list[Remark] = []
        self._first: dict[tuple[int, str], Step] = {}
        """By step and first parameter, the rank that reported first."""
        self._are_replicas: dict[str, bool] = {}

    def step(self, event: Step) -> None:
        weights = [each for each in event.weights if each.hashes]
        if not weights or self.findings:
            return
        other = self._first.setdefault((event.site.step, weights[0].name), event)
        theirs = {each.name: each for each in other.weights if each.hashes}
        pairs = [(each, theirs[each.name]) for each in weights if each.name in theirs]
        pairs = [(ours, their) for ours, their in pairs if ours.size == their.size]
        if other.rank == event.rank or not pairs:
            return
        differing = [[ours for ours, their in pairs if _hash(ours, at) != _hash(their, at)] for at in range(3)]
        at_start, in_gradient, after = differing
        ranks = f"ranks {min(event.rank, other.rank)} and {max(event.rank, other.rank)}"
        if weights[0].name not in self._are_replicas:
            self._are_replicas[weights[0].name] = event.is_replicated or not at_start or not in_gradient
            if not self._are_replicas[weights[0].name]:
                text = f"{len(at_start)} of {len(pairs)} parameters start unlike on {ranks}, and get other gradients. "
                text += "They are taken for shards, and are not compared."
                self.remarks.append(Remark(kind="unlike_ranks", message=text, size=len(at_start) / len(pairs)))
        if self._are_replicas[weights[0].name] and after:
            self.findings.append(_finding(event, ranks, after, theirs[after[0].name], at_start, in_gradient))


def _hash(weight: Weight, position: int) -> str:
    assert weight.hashes
    return weight.hashes[position]


def _finding(
    event: Step, ranks: str, after: list[Weight], theirs: Weight, at_start: list[Weight], in_gradient: list[Weight]
) -> Finding:
    first = after[0]
    if first in at_start:
        variant, cause = "replicas_start_apart", "the replicas' weights differ before the step"
    elif first in in_gradient:
        variant, cause = "gradient_not_synchronized", "its gradient is not synchronized between ranks"
    else:
        variant, cause = "replicas_update_apart", "the replicas make other updates from the same gradient"
    size = float(np.abs(np.subtract(first.sample, theirs.sample)).max(initial=0))
    by = f", by up to {size:.3g} in a sample of its values" if size else ""
    more = f" So do {len(after) - 1} other parameters." if len(after) > 1 else ""
    return Finding(
        step=event.site.step,
        node=first.name.rpartition(".")[0] or first.name,
        op=event.optimizer.lower(),
        phase="update",
        tensor=first.name,
        also=[each.name for each in after[1:50]],
        cause=cause,
        variant=variant,
        source=event.site.source or event.site.library_source,
        message=f"After step {event.site.step}, {first.name} drifts apart between {ranks}{by}.{more} Cause: {cause}.",
    )
