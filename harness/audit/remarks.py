"""What is worth knowing about a training, and does not fail it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from harness.ops.dtypes import FLOATS, float_dtype
from harness.results import Remark
from harness.support.text import listed
from parity_recorder.events import Begin, End, Note, Step, Weight

from .calls import call_site
from .reading import kernel_name, outputs_of, parts_of

_UPDATING = ("add", "lerp", "sub")
MOST_LISTED = 5
_MOST_PLACES = 3
_NOTABLE_LOSS = 0.01
_NOTABLE_DRIFT = 3e-5
_GROWTH = 8
"""An op loses precision if its result is this much further from its shadow than its inputs and one rounding are."""


class Remarks:
    def __init__(self) -> None:
        self._weights: dict[str, Weight] = {}
        self._with_gradient: set[str] = set()
        self._due, self._lost = Counter[str](), Counter[str]()
        self._by_hand: dict[tuple[str | None, str], Counter[str]] = {}
        self._step_source: str | None = None
        self._places: dict[tuple[str | None, ...], tuple[float, Remark]] = {}
        self._notes: dict[tuple[str, str | None], Remark] = {}

    def step(self, event: Step) -> None:
        self._step_source = event.site.line
        for weight in event.weights:
            self._weights[weight.name] = weight
            self._with_gradient.update([weight.name] * weight.has_gradient)
            self._due[weight.name] += weight.due
            self._lost[weight.name] += weight.lost

    def note(self, event: Note) -> None:
        source = event.site.line
        remark = Remark(kind=event.kind, message=event.message, size=event.size, source=source)
        self._notes.setdefault((event.kind, source), remark)

    def call(self, begin: Begin, end: End) -> None:
        self._note_precision(begin, end)
        is_by_hand = begin.site.phase == "forward" and not begin.site.module and begin.written == ["self"]
        if is_by_hand and kernel_name(begin.op) in _UPDATING:
            self._note_update(begin, end)

    def _note_update(self, begin: Begin, end: End) -> None:
        """One that no optimizer makes: a hand-written step, or a moving average of the weights."""
        source = begin.site.line
        for call, _ in parts_of(begin, end):
            (before, other, *_), dtype = call.arguments.values(), float_dtype(call.result)
            if dtype and dtype.is_half:
                is_due = np.broadcast_to(other != (before if call.name == "lerp" else 0), before.shape)
                counts = self._by_hand.setdefault((source, dtype.name), Counter())
                counts.update(due=int(is_due.sum()), lost=int((is_due & (call.result == before)).sum()))

    def _note_precision(self, begin: Begin, end: End) -> None:
        dtype = next((FLOATS[each.dtype] for each in outputs_of(end) if each.dtype in FLOATS), None)
        if not end.drift or not dtype or (growth := end.drift[1] / max(end.drift[0], dtype.unit)) < _GROWTH:
            return
        site, (before, after) = call_site(begin.site, begin.op, begin.op), end.drift
        # One value that cancels is chance.
        key = begin.op, site.source, site.library_source
        if outputs_of(end)[0].values.size > 1 and after > self._places.get(key, (_NOTABLE_DRIFT,))[0]:
            where = f"{site.node} ({begin.op}" + (f", at {site.library_source})" if site.library_source else ")")
            text = f"Precision is lost in {where}: its {dtype.name} result is {after:.2g} from the exact maths, "
            text += (
                f"relative to its size. That is {growth:,.0f} times what its inputs ({before:.2g}) or a rounding are."
            )
            self._places[key] = after, Remark(kind="precision_lost", message=text, size=after, source=site.source)

    def all(self) -> Iterator[Remark]:
        yield from self._lost_updates()
        yield from (remark for _, remark in sorted(self._places.values(), key=lambda each: -each[0])[:_MOST_PLACES])
        weights = self._weights.values()
        idle = [each for each in weights if each.name not in self._with_gradient]
        yield from self._about(idle, "no_gradient", "are trainable, and got no gradient")
        left_out = [each for each in weights if not each.is_optimized]
        yield from self._about(left_out, "not_optimized", "get a gradient, and no optimizer holds them")
        yield from self._notes.values()

    def _about(self, weights: list[Weight], kind: str, what: str) -> Iterator[Remark]:
        if weights:
            size, total = (sum(each.size for each in group) for group in (weights, self._weights.values()))
            text = f"{size:,} of {total:,} weights {what}: {listed([each.name for each in weights], MOST_LISTED)}."
            yield Remark(kind=kind, message=text, size=size / max(total, 1), source=self._step_source)

    def _lost_updates(self) -> Iterator[Remark]:
        for (source, dtype), counts in self._by_hand.items():
            if (share := counts["lost"] / max(counts["due"], 1)) >= _NOTABLE_LOSS:
                text = f"{share:.0%} of the updates made here are lost to rounding: those {dtype} values did not move."
                yield Remark(kind="lost_update", message=text, size=share, source=source)
        if (share := self._lost.total() / max(self._due.total(), 1)) >= _NOTABLE_LOSS:
            worst = sorted(+self._lost, key=lambda name: -self._lost[name] / self._due[name])
            shares = [f"{name} ({self._lost[name] / self._due[name]:.0%})" for name in worst]
            text = (
                f"{share:.0%} of the updates are lost to rounding: those {self._weights[worst[0]].dtype} weights had "
            )
            text += f"a gradient, and did not move. Most in {listed(shares, MOST_LISTED)}. Keep float32 master weights."
            yield Remark(kind="lost_update", message=text, size=share, source=self._step_source)
