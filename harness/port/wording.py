"""How findings name layers, how several become one, and the result as text."""

from collections.abc import Iterable, Iterator

from harness.adapter.models import Layer
from harness.compare import findings
from harness.results import Finding, Result
from harness.support.text import listed, printable


def node_name(layer: Layer) -> str:
    return findings.node_name(layer.path)


def both(ours: Layer, theirs: Layer) -> str:
    """One layer, by its path on each side."""
    return findings.both((ours.path, theirs.path), (ours, theirs), findings.NAMES)


def merged(found: Iterable[Finding]) -> list[Finding]:
    """One finding for each root cause, however many layers and steps show it."""
    kept: list[Finding] = []
    last_step: dict[int, int] = {}
    for finding in found:
        first = next((earlier for earlier in kept if _is_repeat(earlier, finding)), None)
        if first is None:
            kept.append(finding)
        else:
            first.steps += last_step[id(first)] != finding.step
            first.also += [name for name in (finding.tensor, *finding.also) if name not in (first.tensor, *first.also)]
            first.other_nodes += [finding.node] * (finding.node not in (first.node, *first.other_nodes))
        last_step[id(first or finding)] = finding.step
    for finding in kept:
        if others := finding.other_nodes or finding.also:
            finding.message += f" The same goes for {listed(others)}."
    return kept


def _is_repeat(earlier: Finding, finding: Finding) -> bool:
    if any(getattr(earlier, name) != getattr(finding, name) for name in ("check", "phase", "op", "known", "variant")):
        return False
    is_same_place = (earlier.node, earlier.source) == (finding.node, finding.source)
    # What settings or the catalogue explain is one slip, wherever it is made.
    is_same_slip = finding.variant is not None and earlier.cause == finding.cause
    return is_same_slip or (is_same_place and (earlier.step != finding.step or earlier.cause == finding.cause))


def summary(result: Result) -> str:
    """The result as text: the status, each finding with its lines, what was covered, and the notes."""
    return "\n".join(map(printable, _lines(result)))


def _lines(result: Result) -> Iterator[str]:
    yield f"{result.case}: {result.status}" + ("" if result.findings or not result.reason else f": {result.reason}")
    for number, finding in enumerate(result.findings, 1):
        mark = f" [known: {finding.known.id}]" if finding.known else ""
        yield f"{number}. step {finding.step}, {finding.phase}{mark}: {finding.message}"
        sources = {"port": finding.source, "reference": finding.other_source}
        yield from (f"   {side}: {source}" for side, source in sources.items() if source)
    if result.reference and result.losses:
        ours, theirs = (listed([f"{each:.6g}" for each in own]) for own in (result.reference.losses, result.losses))
        yield f"Losses: {ours} in the reference; {theirs} in the port"
    yield from (f"{heading}: {text}" for heading, text in result.scope.items())
    yield from (f"remark: {remark.message}" for remark in result.remarks)
    yield from (f"note: {note}" for note in result.notes)
