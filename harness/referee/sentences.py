"""A finding in words. Nothing is decided here, or by reading these."""

from collections.abc import Iterable

from harness.graph import CallSite
from harness.results import Finding

from .checks import Check, Suspect
from .measure import Measure

_PHASES = {"forward": "forward pass", "backward": "backward pass", "state": "state", "update": "update"}


def place_text(step: int, stage: str | None, node: str, op: str, phase: str) -> str:
    when = f"At step {step}" + (f" (phase {stage})" if stage else "")
    return f"{when}, in the {_PHASES[phase]} of {node} ({op})"


def call_text(step: int, call: CallSite) -> str:
    inside = f", at {call.library_source}" if call.library_source else ""
    return place_text(step, None, call.parameter or call.node, call.kernel + inside, call.phase)


def sentence(
    finding: Finding, check: Check, measure: Measure, suspects: Iterable[Suspect], call: CallSite | None = None
) -> str:
    subject = check.subject or check.tensor
    if measure.problem or not finding.worst:
        what = f"{subject} {measure.problem}"
    else:
        worst, size = finding.worst[0], measure.error.size
        digits = _digits_to_tell(worst.value, worst.expected)
        allowance = "must be exact" if worst.allowance < 1e-300 else f"allowance {worst.allowance:.2g}"
        if measure.rounded_to:
            allowance += f" beyond the rounding to {measure.rounded_to.name}"
        what = f"{subject}{f' at {worst.index}' if size > 1 else ''} is {worst.value:.{digits}g}"
        what += f", expected {worst.expected:.{digits}g} ({allowance}"
        if size > 1:
            outside = measure.outside()
            what += (
                f"; {outside:,} of {size:,} elements are outside it"
                if outside
                else "; the errors are too large on average"
            )
        what += ")"
    place = place_text(finding.step, finding.stage, finding.node, finding.op, finding.phase)
    text = f"{call_text(finding.step, call) if call else place}: {what}."
    nodes = list(dict.fromkeys(suspect.node for suspect in suspects))
    if len(nodes) > 1:
        text += f" The nodes from {nodes[0]} to {nodes[-1]} could only be judged together."
    return text + (f" Cause: {finding.cause}." if finding.cause else "")


def _digits_to_tell(first: float, second: float) -> int:
    """One more than it takes. Two numbers may also differ in a digit by rounding, and agree again with the next."""

    def differ(digits: int) -> bool:
        return f"{first:.{digits}g}" != f"{second:.{digits}g}"

    return next((digits for digits in range(7, 17) if differ(digits - 1) and differ(digits)), 17)
