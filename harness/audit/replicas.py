"""Finds replicas whose weights drift apart between ranks."""

import numpy as np

from harness.results import Finding, Remark
from harness.support.text import counted, listed
from parity_recorder.events import Step, Weight

from .remarks import MOST_LISTED


class Replicas:
    """A module is replicated if it is wrapped so, starts alike, or shares its gradients. A shard does none of these."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._first: dict[tuple[int, str], Step] = {}
        """By step and first parameter, the rank that reported first."""
        self._is_replicated: dict[str, bool] = {}

    @property
    def remarks(self) -> list[Remark]:
        if not (shards := [module for module, is_replicated in self._is_replicated.items() if not is_replicated]):
            return []
        text = (
            "These start unlike between ranks and get other gradients, so they are taken for shards and not compared: "
        )
        message = f"{text}{listed(shards, MOST_LISTED)}."
        return [Remark(kind="unlike_ranks", message=message, size=len(shards) / len(self._is_replicated))]

    def step(self, event: Step) -> None:
        weights = [each for each in event.weights if each.hashes]
        if not weights or self.findings:
            return
        other = self._first.setdefault((event.site.step, weights[0].name), event)
        theirs = {each.name: each for each in other.weights if each.hashes}
        pairs = [(each, theirs[each.name]) for each in weights if each.name in theirs]
        pairs = [(ours, their) for ours, their in pairs if ours.size == their.size]
        if other.rank == event.rank:
            return
        at_start, in_gradient, after = (
            [ours for ours, their in pairs if _hash(ours, at) != _hash(their, at)] for at in range(3)
        )
        # By module, since a shard of a bias starts from zeros on every rank.
        unlike = {_module(each) for each in at_start}
        unlike &= {_module(each) for each in (*in_gradient, *(each for each in weights if not each.has_gradient))}
        for ours, _ in pairs:
            self._is_replicated.setdefault(_module(ours), event.is_replicated or _module(ours) not in unlike)
        if drifting := [each for each in after if self._is_replicated[_module(each)]]:
            ranks = f"ranks {min(event.rank, other.rank)} and {max(event.rank, other.rank)}"
            self.findings.append(_finding(event, ranks, drifting, theirs[drifting[0].name], at_start, in_gradient))


def _module(weight: Weight) -> str:
    return weight.name.rpartition(".")[0] or weight.name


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
    more = f" The same goes for {counted(len(after) - 1, 'other parameter')}." if len(after) > 1 else ""
    return Finding(
        step=event.site.step,
        node=_module(first),
        op=event.optimizer.lower(),
        phase="update",
        tensor=first.name,
        also=[each.name for each in after[1:50]],
        cause=cause,
        variant=variant,
        source=event.site.line,
        message=f"After step {event.site.step}, {first.name} drifts apart between {ranks}{by}.{more} Cause: {cause}.",
    )
