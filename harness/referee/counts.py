"""Counts the values that were judged, and finds the parts of a run of which none was."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from harness.results import REASON_TEXTS, Count, Phase, Reason
from harness.support.text import listed

from .exemptions.valid import VALID

_MOST_LISTED = 8
_STILL_HELD = frozenset(row.reason for row in VALID) | {Reason.LOST_UPDATE}


class Part(NamedTuple):
    """Tensors of which some value must be judged, if the cell is to pass."""

    phase: Phase
    name: str
    stage: str | None = None


OUTPUTS = Part("forward", "the forward pass")
LOSS = Part("forward", "the loss")
BUFFERS = Part("state", "the buffers")
GRADIENTS = Part("backward", "the backward pass")
WEIGHT_GRADIENTS = Part("backward", "the parameters' gradients")
UPDATES = Part("update", "the updates")


class Counts:
    def __init__(self) -> None:
        self._judged: Counter[Phase] = Counter()
        self._not_judged: defaultdict[Phase, Counter[Reason]] = defaultdict(Counter)
        self._tensors: defaultdict[Reason, dict[str, None]] = defaultdict(dict)
        self._held: set[Part] = set()
        self._escaped: defaultdict[Part, Counter[Reason]] = defaultdict(Counter)

    def add(
        self,
        phase: Phase,
        tensor: str,
        size: int,
        not_judged: Mapping[Reason, int],
        parts: Collection[Part] = (),
        is_unbounded: bool = False,
    ) -> None:
        """`is_unbounded` says that the case has loosened the tensor until any value passes."""
        self._judged[phase] += size - sum(not_judged.values())
        if not not_judged:
            self._held.update(parts if size else ())
            return
        held = _STILL_HELD - {Reason.LOOSENED} if is_unbounded else _STILL_HELD
        blind = {reason: count for reason, count in not_judged.items() if reason not in held}
        self._not_judged[phase].update(not_judged)
        for reason in not_judged:
            self._tensors[reason][tensor] = None
        if size > sum(blind.values()):
            self._held.update(parts)
        elif blind:
            for part in parts:
                self._escaped[part].update(blind)

    def by_phase(self) -> dict[Phase, Count]:
        return {
            phase: Count(judged=judged, not_judged=_stored(self._not_judged[phase]))
            for phase, judged in self._judged.items()
        }

    def notes(self) -> Iterator[str]:
        for reason, tensors in self._tensors.items():
            yield f"What is not judged in {listed(list(tensors), _MOST_LISTED)}: values {REASON_TEXTS[reason]}"

    def unjudged(self, expected: Collection[Phase]) -> Iterator[str]:
        """In the `expected` phases, values have met figures from outside, so they are judged, NaN or not."""
        for part, reasons in self._escaped.items():
            if part not in self._held and part.phase not in expected:
                why = "; ".join(Count(not_judged=_stored(reasons)).reasons)
                where = f" in phase {part.stage}" if part.stage else ""
                yield f"No value of {part.name}{where} could be judged: {why}."


def _stored(reasons: Mapping[Reason, int]) -> dict[str, int]:
    return {reason.value: count for reason, count in reasons.items()}
