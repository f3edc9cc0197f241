"""How findings name layers, and how several become one."""

from collections.abc import Iterable

from harness.adapter.models import Layer
from harness.results import Finding, Result
from harness.support.text import printable

from .passes import INPUT, LOSS, OUTPUT

_SPECIAL = {"": "model", INPUT: "input", OUTPUT: "output", LOSS: "loss"}
_MOST_LISTED = 3


def node_name(layer: Layer) -> str:
    return _SPECIAL.get(layer.path, layer.path)


def op_of(ours: Layer, theirs: Layer) -> str:
    return ours.op or theirs.op or ours.title or node_name(ours)


def both(ours: Layer, theirs: Layer) -> str:
    """One place, by its path on each side."""
    if ours.path in (INPUT, OUTPUT, LOSS):
        return f"the {node_name(ours)}"
    if ours.path == theirs.path and ours.title.lower() == theirs.title.lower():
        return f"{node_name(ours)} ({ours.title}, on both sides)"
    return f"{node_name(theirs)} ({theirs.title}; the reference's {node_name(ours)}, {ours.title})"


def listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each root cause, however many layers and steps show it, with its sentence completed."""
    kept: list[Finding] = []
    last_step: dict[int, int] = {}
    for finding in findings:
        first = next((earlier for earlier in kept if _is_repeat(earlier, finding)), None)
        if first is None:
            kept.append(finding)
        else:
            first.steps += last_step[id(first)] != finding.step
            first.also += [name for name in (finding.tensor, *finding.also) if name not in (first.tensor, *first.also)]
        last_step[id(first or finding)] = finding.step
    for finding in kept:
        finding.message += f": {finding.cause}." if finding.cause else "."
        if finding.also:
            finding.message += f" The same goes for {listed(finding.also)}."
    return kept


def _is_repeat(earlier: Finding, finding: Finding) -> bool:
    if (earlier.phase, earlier.op, earlier.known) != (finding.phase, finding.op, finding.known):
        return False
    # A layer may be called several times in one step.
    is_again = earlier.step != finding.step or (earlier.tensor, earlier.cause) == (finding.tensor, finding.cause)
    is_same_place = is_again and (earlier.node, earlier.variant) == (finding.node, finding.variant)
    # What a layer's settings or the catalogue explain is one slip, wherever the layer is used.
    return is_same_place or (finding.variant is not None and earlier.cause == finding.cause)


def summary(result: Result) -> str:
    """The result as text: the status, each finding, then the notes."""
    lines = [f"{result.case}: {result.status}" + ("" if result.findings or not result.reason else f": {result.reason}")]
    for number, finding in enumerate(result.findings, 1):
        mark = f" [known: {finding.known.id}]" if finding.known else ""
        lines.append(f"{number}. step {finding.step}, {finding.phase}{mark}: {finding.message}")
    return "\n".join(map(printable, [*lines, *(f"note: {note}" for note in result.notes)]))
