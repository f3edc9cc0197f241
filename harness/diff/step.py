"""One meeting of the two runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.ops.arrays import HostArray
from harness.results import Finding, Phase
from parity_recorder.events import Site
from parity_recorder.meeting.events import Clip, Draw, Meeting, Module, Pass, Sketch, Update

from .recording import Recording
from .rounding import Compared, Rounding
from .weights import Match, held_by

SIDES = ("the reference", "the other run")
STAGES: dict[str, Phase] = {
    "starting weights": "forward",
    "weights": "update",
    "data": "forward",
    "random numbers": "forward",
    "forward pass": "forward",
    "loss": "forward",
    "gradients": "backward",
    "clipping": "update",
    "settings": "update",
    "update": "update",
    "optimizer state": "state",
    "buffers": "state",
}
"""In the order in which they are compared, and each with the phase that its findings have."""
_PLACES = {"data": "data", "loss": "loss"}
_PLACES |= dict.fromkeys(("clipping", "settings", "update", "optimizer state"), "optimizer")
Sites = tuple[Site | None, Site | None]


@dataclass
class Side:
    recording: Recording
    index: int
    """Of this meeting in the recording."""

    @functools.cached_property
    def ranks(self) -> list[Meeting]:
        return self.recording.meetings(self.index)

    @property
    def passes(self) -> list[Pass]:
        return [each for meeting in self.ranks for each in meeting.passes]

    @functools.cached_property
    def modules(self) -> dict[str, Module]:
        """By the names of their weights."""
        return {name: module for name, (_, module) in held_by(self.recording.summary.models).items()}

    @property
    def loss(self) -> HostArray | None:
        """Real and shadow: the sum over its passes and the mean over its ranks, without a scaler's factor."""
        if not self.passes or any(each.loss is None for each in self.passes):
            return None
        total: HostArray = np.sum([np.array(each.loss) / each.scale for each in self.passes], axis=0)
        return total / len(self.ranks)

    def update(self, name: str) -> Update | None:
        return next((meeting.updates[name] for meeting in self.ranks if name in meeting.updates), None)


@dataclass
class Step:
    number: int
    sides: tuple[Side, Side]
    matches: list[Match]
    rounding: Rounding
    previous: "Step | None" = None
    resumed: int | None = None
    """The side that has just resumed from a checkpoint."""

    def compared(self, pick: Callable[[Update], Sketch | None], or_zero: bool = False) -> list[Compared]:
        """For each rank and each weight that both sides have it for. `or_zero` fills in for a side that has not."""
        found = []
        for match in self.matches:
            held = [
                [(each.rank, each.updates[match.name(at)]) for each in side.ranks if match.name(at) in each.updates]
                for at, side in enumerate(self.sides)
            ]
            if not all(held) and not (or_zero and any(_has_moved(update) for each in held for _, update in each)):
                continue
            for turn in range(max(map(len, held))):
                ranks, views = [], []
                for at, each in enumerate(held):
                    rank, update = each[turn if turn < len(each) else 0] if each else (0, None)
                    sketch = update and pick(update)
                    ranks.append(rank)
                    views.append(match.view(at, sketch) if sketch else None)
                if (first := next((view for view in views if view is not None), None)) is None:
                    continue
                if or_zero or all(view is not None for view in views):
                    ours, theirs = (np.zeros_like(first) if view is None else view for view in views)
                    found.append(Compared(match, (ranks[0], ranks[1]), (ours, theirs)))
        return found

    def updates(self, match: Match) -> tuple[Update | None, Update | None]:
        return self.sides[0].update(match.name(0)), self.sides[1].update(match.name(1))

    def trained(self) -> list[tuple[Match, Update, Update]]:
        """The weights that both optimizers hold, and that have a gradient on either side."""
        pairs = ((match, *self.updates(match)) for match in self.matches)
        return [
            (match, ours, theirs)
            for match, ours, theirs in pairs
            if ours and theirs and (ours.gradient or theirs.gradient)
        ]

    def sites(self, pick: Callable[[Side], Site | None]) -> Sites:
        return pick(self.sides[0]), pick(self.sides[1])

    def update_sites(self, match: Match, pick: Callable[[Update], Site | None]) -> Sites:
        ours, theirs = self.updates(match)
        return pick(ours) if ours else None, pick(theirs) if theirs else None

    def use_sites(self, match: Match) -> Sites:
        """Where each side's forward pass uses the weight."""
        ours, theirs = (side.modules.get(match.name(at)) for at, side in enumerate(self.sides))
        return sites_of(ours, theirs)

    def finding(
        self, stage: str, variant: str | None, what: str, cause: str | None, sites: Sites, wrong: Sequence[Match] = ()
    ) -> Finding:
        """It is placed at the module of the first of the weights that are `wrong`, unless all are."""
        names = list(dict.fromkeys(match.name() for match in wrong))
        is_everywhere = len(names) > 2 and set(names) >= self.sides[1].ranks[0].updates.keys()
        module = self.sides[1].modules.get(names[0]) if names and not is_everywhere else None
        node = (module.path or module.type) if module else next((each.module for each in sites[::-1] if each), "")
        node = node if module or stage == "random numbers" else _PLACES.get(stage, "model")
        return Finding(
            step=self.number,
            node=node,
            op=stage,
            phase=STAGES[stage],
            tensor=names[0] if names else "",
            also=names[1:],
            cause=cause or what,
            variant=variant,
            check="comparison",
            message=f"step {self.number}, {stage}: {what}{f': {cause}' if cause else ''}.{in_libraries(sites)}",
            source=line_of(sites[1]),
            other_source=line_of(sites[0]),
        )


def sites_of(ours: Clip | Draw | Module | None, theirs: Clip | Draw | Module | None) -> Sites:
    return ours.site if ours else None, theirs.site if theirs else None


def in_libraries(sites: Sites) -> str:
    """A sentence, with a space before it, for lines of the user's that lead into an installed package."""
    lines = [
        site.library_source.rpartition("-packages/")[2] if site and site.source and site.library_source else None
        for site in sites
    ]
    if lines[0] == lines[1] or not all(lines):
        return f" That is in {line}." if (line := lines[1] or lines[0]) else ""
    return f" That is in {lines[1]}, and in the reference in {lines[0]}."


def line_of(site: Site | None) -> str | None:
    return site.line if site else None


def _has_moved(update: Update) -> bool:
    """A weight that only one optimizer holds does no harm while it stays as it is."""
    return update.after is not None and not np.array_equal(update.before.rows, update.after.rows)


def matches_of(compared: Sequence[Compared]) -> list[Match]:
    return list(dict.fromkeys(each.match for each in compared))


def named(matches: Sequence[Match], total: int | None = None) -> str:
    """Such as "fc.weight and 3 other weights"."""
    names = list(dict.fromkeys(match.name() for match in matches))
    if len(names) > 2 and total is not None and len(matches) >= total:
        return "all weights"
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} other weights"
