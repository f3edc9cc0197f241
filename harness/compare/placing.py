"""Finds where a difference enters. It needs no alignment of the two sides' ops.

A value is cleared if it has a counterpart, or if one that is computed from it has. So work that is only arranged
otherwise is cleared as soon as the sides meet again. The first op that differs is the earliest that is not cleared, on
the way to the result that differs, and that reads a value which has a counterpart.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

from harness.adapter.models import Layer
from harness.ops.arrays import HostArray
from parity_recorder.events import Value

from .matching import LOOSE, Ends, Matcher, apart, by_sums, is_blank
from .trace import LOSS, Trace

_LONGEST = 96
_EARLIER = 8


@dataclass
class Stretch:
    """One side's way from the first op that differs to the next layer with weights."""

    trace: Trace
    first: Value | None = None
    layer: str | None = None
    """The whole layer that the first op is in."""
    before: str | None = None
    """The last layer with weights on the way there."""
    after: str | None = None
    values: list[Value] = field(default_factory=list)
    entering: Value | None = None
    """The value that enters `after`, or else the result."""
    reader: Value | None = None
    """The op of `after` that reads it."""
    leaving: Value | None = None
    """The value that leaves `layer`."""
    earlier: list[Value] = field(default_factory=list)
    """The latest values before it that both sides have."""
    tables: list[Value] = field(default_factory=list)
    """The masks and tables that it reads, and what they are made from."""
    other_tables: list[Value] = field(default_factory=list)
    """Those of them that nothing clears."""
    other_weights: list[str] = field(default_factory=list)
    """The weights that the first op reads, and whose values the other side does not have."""
    cleared: int = 0
    """The id of the first op, or more if there is none. A better pairing of the weights raises it."""

    @property
    def wanted(self) -> set[int]:
        """The values whose whole shadows help to name the slip."""
        values = [*self.values, *self.earlier, *self.tables, self.entering, self.reader, self.leaving]
        return {value.id for value in values if value}

    def described(self, path: str | None) -> Layer | None:
        return None if path is None else self.trace.layers.get(path)

    def entered(self) -> HostArray | None:
        """`entering` in the layout in which it is read."""
        if self.entering is None or self.entering.shadow is None:
            return None
        own: HostArray = self.entering.shadow
        operands = self.reader.operands.values() if self.reader else ()
        alike = (each for each in operands if each.size == own.size and each.dtype == own.dtype)
        return next((each for each in alike if each.max() == own.max() and each.min() == own.min()), own)


@dataclass
class Origin:
    reference: Stretch
    other: Stretch
    is_backward: bool

    @property
    def sides(self) -> tuple[Stretch, Stretch]:
        return self.reference, self.other

    @property
    def is_in_layer(self) -> bool:
        """Both sides differ first in a layer, and from the same input."""
        ours, theirs = self.sides
        if ours.layer is None or theirs.layer is None:
            return False
        weighted = [side.layer in (side.before, side.after) for side in self.sides]
        return weighted[0] == weighted[1] and _read_alike(ours.first, theirs.first, self)


def _read_alike(ours: Value | None, theirs: Value | None, origin: Origin) -> bool:
    if ours is None or theirs is None:
        return False
    inputs = [
        [side.trace.values[number] for number in value.inputs]
        for side, value in zip(origin.sides, (ours, theirs), strict=True)
    ]
    weights = [side.trace.weight_names() for side in origin.sides]
    data = [[each for each in own if each.name not in names] or own for own, names in zip(inputs, weights, strict=True)]
    return any(apart(one, other) <= LOOSE for one, other in itertools.product(*data))


def place(reference: Trace, other: Trace, ends: Ends, is_backward: bool = False, match: Matcher = by_sums) -> Origin:
    """In the backward pass, the forward pass is taken to agree."""
    matched = match(reference, other, ends)
    ours, theirs = (_Walk(*each, is_backward) for each in zip((reference, other), matched, ends, strict=True))
    first = next(iter(theirs.starts), None)
    # With slips on two branches, each side may have run another of them first.
    fitting = (start for start in ours.starts if first and ours.shares_an_input(start, theirs, first))
    start = next(fitting, next(iter(ours.starts), None))
    # A slip in the forward pass may show in gradients alone, as behind a layer that starts at zero.
    for one, its in itertools.product(ours.saved(start), theirs.saved(first)) if is_backward else ():
        if one.sums[0] == its.sums[0]:
            return place(reference, other, ([one.id], [its.id]), False, match)
    return Origin(ours.stretch(start), theirs.stretch(first), is_backward)


class _Walk:
    def __init__(self, trace: Trace, matched: set[int], ends: Collection[int], is_backward: bool) -> None:
        self._trace, self._ends, self._is_backward = trace, sorted(ends), is_backward
        values = trace.values
        self._on_the_way, self._tables, self._whole = trace.ancestors(ends), trace.tables(), trace.whole_layers()
        self._of_weights, names = set(self._tables), trace.weight_names()
        for value in values.values():
            if value.name in names or (value.op == "view" and self._of_weights.issuperset(value.inputs)):
                self._of_weights.add(value.id)
        self._matched = matched & self._on_the_way
        self._start = 0
        if is_backward:
            backward = (each for each in values.values() if each.site.phase == "backward")
            self._start = next((each.id for each in backward), len(values))
            self._tables = {number for number in self._tables if number < self._start}
        telling = [number for number in self._matched if not is_blank(values[number])]
        self._suspects = self._on_the_way - trace.ancestors(telling) - self._matched
        ops = [values[number] for number in sorted(self._suspects - self._tables) if number >= self._start]
        ops = [each for each in ops if each.op not in ("", "view")] or [each for each in ops if each.op]
        self.starts = [each for each in ops if self._inputs_in_common(each)] or ops[:1]
        """The ops that could be the first to differ."""

    def _inputs_in_common(self, value: Value) -> list[Value]:
        """Weights count only for an op that reads nothing else, since every layer has them in common."""
        values = self._trace.values
        inputs = [values[number] for number in value.inputs if number not in self._tables]
        inputs += [values[each.inputs[0]] for each in inputs if each.op == "view"]
        data = [each for each in inputs if each.id not in self._of_weights and each.id >= self._start]
        return [each for each in (data if self._is_backward else data or inputs) if each.id in self._matched]

    def saved(self, value: Value | None) -> list[Value]:
        """The forward pass's values that the backward op of a layer with weights reads, and that nothing clears."""
        if value is None or self._weighted(value) in (None, LOSS):
            return []
        numbers = [number for number in value.inputs if number < self._start]
        found = [self._trace.values[number] for number in numbers if number in self._suspects - self._tables]
        return [each for each in found if each.op and not is_blank(each)]

    def shares_an_input(self, start: Value, other: "_Walk", its_start: Value) -> bool:
        pairs = itertools.product(self._inputs_in_common(start), other._inputs_in_common(its_start))
        return any(apart(*pair) <= LOOSE for pair in pairs)

    def _layer(self, value: Value) -> str | None:
        return self._whole.get(value.site.module) if value.op not in ("", "view") else None

    def _weighted(self, value: Value) -> str | None:
        """The layer that it is in, if that has weights or is the loss."""
        path, layers = self._layer(value), self._trace.layers
        if path is None or path == LOSS or not layers:
            return path
        parts = (layer for inner, layer in layers.items() if self._whole.get(inner) == path)
        return path if any(not each.is_buffer for layer in parts for each in layer.weights.values()) else None

    def _reads_weights(self, value: Value) -> bool:
        return any(number in self._of_weights and number not in self._tables for number in value.inputs)

    def stretch(self, first: Value | None) -> Stretch:
        trace = self._trace
        found = Stretch(trace, first, cleared=first.id if first else len(trace.values))
        if not self._ends:
            return found
        last = first or trace.values[self._ends[0]]
        found.layer = self._layer(first) if first else None
        behind = [trace.values[number] for number in sorted(trace.ancestors([last.id]), reverse=True)]
        behind = [each for each in behind if each.id >= self._start and each.id not in self._tables]
        ahead = [each for each in trace.descendants(last.id) if each.id in self._on_the_way]
        rest = list(itertools.takewhile(lambda each: self._layer(each) == found.layer or each.op == "view", ahead))
        found.leaving = [each for each in rest if each.op != "view"][-1] if found.layer is not None else None
        own = self._weighted(first) if first else None
        # What a layer does once it has used its weights, as in a hook, comes after it.
        is_after = bool(own and own != LOSS and not self._is_backward and trace.layers) and not any(
            map(self._reads_weights, rest)
        )
        inside = itertools.takewhile(lambda each: each is first or self._weighted(each) == own, behind)
        earlier = behind[len(list(inside)) :] if own and not is_after else behind
        found.before = next(filter(None, map(self._weighted, earlier)), None)
        later = ahead[len(rest) :] if is_after else ahead
        found.reader = next((each for each in later if self._weighted(each)), None) if first else None
        found.after = self._weighted(found.reader) if found.reader else None
        reached = {each.id for each in ahead}
        if found.reader:
            inputs = [trace.values[number] for number in found.reader.inputs]
            data = [each for each in inputs if each.id in reached] or [
                each for each in inputs if each in behind and each.op
            ]
            found.entering = next(iter(data or inputs), None)
        else:
            found.entering = next(each for each in ahead if each.id in self._ends)
        if self._is_backward and found.before is None and found.entering:
            # A custom backward may begin with what it has saved, and read the gradient only later.
            fed = [number for number in trace.ancestors([found.entering.id]) if self._start <= number < last.id]
            layers = (self._weighted(trace.values[number]) for number in sorted(fed, reverse=True))
            found.before = next(filter(None, layers), None)
        end = max(each.id for each in (found.reader or found.entering, found.leaving) if each)
        end = ahead[-1].id if found.after == LOSS else end
        region = [each for each in trace.values.values() if last.id <= each.id <= end and each.id in self._suspects]
        found.values = [each for each in region if each.id not in self._tables][:_LONGEST]
        found.earlier = self._earlier(last, found.entering)
        tables = sorted(trace.ancestors(number for each in found.values for number in each.inputs) & self._tables)
        found.tables = [trace.values[number] for number in tables[-_LONGEST:]]
        read = [trace.values[number] for number in last.inputs if number in self._suspects]
        found.other_weights = [each.name for each in read if each.name in trace.weight_names()]
        found.other_tables = [each for each in found.tables if each.id in self._suspects]
        return found

    def _earlier(self, first: Value, like: Value | None) -> list[Value]:
        sizes = {each.sums[0] for each in (first, like) if each}
        values = (each for each in self._trace.values.values() if self._start <= each.id <= first.id)
        return [each for each in values if each.sums[0] in sizes and each.id not in self._suspects | self._tables][
            -2 * _EARLIER :
        ]
