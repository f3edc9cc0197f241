"""Which layer of the port should take and give the same tensors as which layer of the reference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.compare.units import Unit

from .passes import Trace

Links = dict[str, str]
"""From a path of the port to one of the reference."""

_PASS_THROUGH = ("dropout", "identity", "flatten")


@dataclass(frozen=True)
class _Holder:
    """A layer that ran, with the matched units that it and the layers it called hold."""

    path: str
    units: frozenset[int]
    calls: int
    is_innermost: bool
    """It called no layer that holds any."""


def _holders(trace: Trace, units: Sequence[Unit]) -> list[_Holder]:
    """Inner layers before the ones that call them."""
    counts = Counter(call.layer.path for call in trace.calls)
    held: dict[str, set[int]] = {path: set() for path in counts}
    for index, unit in enumerate(units):
        path = unit.layer.path
        while path and path not in counts:
            path = path.rpartition(".")[0]
        held.get(path, set()).add(index)
    outer = set()
    for call in reversed(trace.calls):
        if call.parent is not None and held[call.layer.path]:
            held[call.parent.layer.path] |= held[call.layer.path]
            outer.add(call.parent.layer.path)
    return [_Holder(path, frozenset(held[path]), counts[path], path not in outer) for path in reversed(counts)]


def link_layers(reference: Trace, port: Trace, matches: Sequence[tuple[Unit, Unit]]) -> Links:
    """Link each innermost layer to the innermost one of the other side that holds just the same weights."""
    ours = _holders(reference, [unit for unit, _ in matches])
    theirs: dict[tuple[frozenset[int], int], _Holder] = {}
    for holder in _holders(port, [unit for _, unit in matches]):
        theirs.setdefault((holder.units, holder.calls), holder)
    links: Links = {}
    for holder in ours:
        other = theirs.pop((holder.units, holder.calls), None)
        if holder.units and other and (holder.is_innermost or other.is_innermost):
            links[other.path] = holder.path
    if len(reference.calls) == len(port.calls) == 1:
        links[""] = ""
    return links


def stateless_layers(trace: Trace) -> set[str]:
    """The layers that hold no weight and call no other, such as activations. They are linked by their inputs."""
    callers = {call.parent.layer.path for call in trace.calls if call.parent is not None}
    return {
        call.layer.path
        for call in trace.calls
        if call.parent is not None
        and not call.layer.weights
        and call.layer.path not in callers
        and not any(word in call.layer.op for word in _PASS_THROUGH)
        and call.layer.op not in ("lstm", "gru", "rnn")
    }


def link_outputs(reference: Trace, port: Trace) -> dict[int, int]:
    """From the position of each output of the port to that of the reference: by key, position or size."""
    ours, theirs = list(reference.outputs), list(port.outputs)
    shared = [label for label in theirs if label in ours and "'" in label]
    if not port.finished_forward and not theirs:
        return {index: index for index in range(len(ours))}
    if shared and (len(ours) != len(theirs) or len(shared) == len(ours)):
        return {theirs.index(label): ours.index(label) for label in shared}
    if len(ours) == len(theirs):
        return {index: index for index in range(len(ours))}
    links: dict[int, int] = {}
    for index, value in enumerate(port.outputs.values()):
        later = range(max(links.values(), default=-1) + 1, len(ours))
        fitting = [position for position in later if reference.outputs[ours[position]].size == value.size]
        if fitting:
            links[index] = fitting[0]
    return links or {0: 0}
