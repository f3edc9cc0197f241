"""Collects failed checks into findings: one for each root cause."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from harness.adapter.driver import Moment
from harness.ops import Clip
from harness.results import Finding

from .checks import GIVEN, Check, Suspect
from .hypotheses import Cause, Hypothesis
from .measure import Measure

VARYING = " (other values elsewhere)"
"""Ends a cause whose number is not the same wherever it showed."""
_MOST_LISTED = 50
_SPREADING = frozenset({"dtype", "lower_precision", "permuted", "reshaped", "reversed", "transposed"})
"""A forward result spoiled in these ways spoils the node's gradients in a way that has no name."""
_FOLLOWING = _SPREADING | {"missing_gradient", "zero"}
"""What a forward fault with no name may do to the node's gradients."""
_FAR_REACHING = frozenset(
    {"dtype", "first_place_only", "not_accumulated", "not_cleared", "other_branch", "places_summed"}
)
"""These are one cause, whichever ops they reach."""
_PHASES = {"forward": "forward pass", "backward": "backward pass", "state": "state", "update": "update"}


@dataclass(eq=False)
class Entry:
    finding: Finding
    cause: Cause | None
    sites: set[str]
    order: tuple[int, int]
    """The step, and the check's place in it."""
    last_step: int
    keys: set[tuple[str, str, str]] = field(default_factory=set)
    """Of the checks that it covers."""
    rivals: list[Cause] = field(default_factory=list)
    """Other causes that have fitted every one of them."""
    borne_out: bool = False
    """Whether the cause, number and all, has held at a later step too."""
    is_misshapen: bool = False

    @property
    def is_about_what_is_given(self) -> bool:
        return self.finding.op in GIVEN

    @property
    def is_tentative(self) -> bool:
        """Whether its cause is a fitted number that has never held twice."""
        return self.cause is not None and self.cause.fitted and not self.borne_out

    def goes_on(self, step: int, check: Check) -> bool:
        return check.key in self.keys and self.finding.step < step <= self.last_step + 1

    def began_with(self, other: "Entry") -> bool:
        together = (self.finding.step, self.finding.phase) == (other.finding.step, other.finding.phase)
        return together and not self.sites.isdisjoint(other.sites)

    def withdraw_cause(self) -> None:
        finding = self.finding
        finding.message = finding.message.replace(" Cause: ", " At this step only: ")
        self.cause = finding.cause = finding.variant = None
        self.rivals, finding.other_variants = [], []

    def narrow(self, cause: Cause, op: str, rivals: Sequence[Cause]) -> None:
        """A later check has been explained by `cause` in `op`, and could be by `rivals`."""
        finding = self.finding
        if cause in self.rivals and self.cause not in rivals:
            finding.message = finding.message.replace(f"Cause: {finding.cause}", f"Cause: {cause.text}")
            self.cause, finding.cause, finding.variant = cause, cause.text, cause.key
            # A schedule and an optimizer can explain the same update.
            if finding.phase == "update":
                finding.message, finding.op = finding.message.replace(f"({finding.op}):", f"({op}):", 1), op
        self.rivals = [each for each in self.rivals if each in (cause, *rivals) and each != self.cause]
        finding.other_variants = [each.key for each in self.rivals]

    def extend(self, step: int, check: Check, node: str) -> None:
        finding = self.finding
        finding.steps += step != self.last_step
        self.last_step = step
        self.keys.add(check.key)
        if check.tensor not in (finding.tensor, *finding.also) and len(finding.also) < _MOST_LISTED:
            finding.also.append(check.tensor)
        if node not in (finding.node, *finding.other_nodes) and check.op == finding.op:
            finding.other_nodes.append(node)


class Ledger:
    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def add(
        self,
        moment: Moment,
        position: int,
        check: Check,
        measure: Measure,
        why: Hypothesis | Cause | None,
        rivals: Sequence[Cause] = (),
    ) -> None:
        step, suspects = moment.step.index, check.suspects()
        sites = {check.site, *(suspect.layer for suspect in suspects if check.phase != "update")}
        causes = why.causes if isinstance(why, Hypothesis) else [why]
        for cause in causes:
            culprit = _culprit(suspects, why, cause)
            node, op = (culprit.node, culprit.definition.name) if culprit else (check.node, check.op)
            if culprit and isinstance(culprit.definition, Clip):
                op = f"clip_{op}"
            if entry := self._same_cause(step, check, op, cause, sites) or self._outgrown(step, check, cause):
                entry.borne_out |= cause == entry.cause and step > entry.finding.step
                entry.extend(step, check, node)
                entry.sites |= sites
                if cause:
                    entry.narrow(cause, op, rivals)
                if cause and entry.cause and cause.key == entry.cause.key and cause.text != entry.cause.text:
                    entry.finding.cause = entry.cause.text + VARYING
                continue
            finding = Finding(
                step=step,
                stage=moment.stage.name,
                node=node,
                op=op,
                phase=check.phase,
                tensor=check.tensor,
                cause=cause.text if cause else None,
                variant=cause.key if cause else None,
                ratio=measure.ratio,
                worst=measure.worst(),
            )
            finding.message = _sentence(finding, check, measure, () if culprit else suspects)
            others = list(rivals) if len(causes) == 1 else []
            finding.other_variants = [each.key for each in others]
            entry = Entry(finding, cause, sites, (step, position), step, {check.key}, others)
            entry.is_misshapen = measure.is_misshapen
            self.entries.append(entry)

    def _outgrown(self, step: int, check: Check, cause: Cause | None) -> Entry | None:
        """The entry for a fault that goes on, though the number that described it at first no longer does."""
        if cause and not cause.fitted:
            return None
        tentative = [entry for entry in self.entries if entry.is_tentative]
        entry = next((entry for entry in tentative if entry.goes_on(step, check)), None)
        if entry and entry.finding.steps == 1:
            for other in tentative:
                if other is not entry and other.began_with(entry):
                    entry.keys |= other.keys
                    self.entries.remove(other)
            entry.withdraw_cause()
        return entry

    def _same_cause(self, step: int, check: Check, op: str, cause: Cause | None, sites: set[str]) -> Entry | None:
        for entry in self.entries:
            near, known = not entry.sites.isdisjoint(sites), entry.cause
            alike = op == entry.finding.op and check.phase == entry.finding.phase
            if cause is None and known is None:
                same = near or (alike and step == entry.finding.step)
            elif cause is None or known is None:
                spread = known is not None and known.key in _SPREADING and entry.finding.phase == "forward"
                follows = (
                    cause is not None and cause.key in _FOLLOWING and entry.finding.phase == "forward" != check.phase
                )
                same = near and (known is None or spread) and (cause is None or cause.fitted or follows)
            elif cause.key != known.key:
                same = near and (cause in entry.rivals or {known.key, cause.key} <= _SPREADING)
            elif near or cause.key in _FAR_REACHING:
                same = True
            else:
                same = alike and cause.text == known.text
            if same:
                return entry
        return None


def _culprit(suspects: Iterable[Suspect], why: Hypothesis | Cause | None, cause: Cause | None) -> Suspect | None:
    """The first node that the changed maths apply to."""
    for change in why.changes if isinstance(why, Hypothesis) else ():
        for suspect in suspects:
            if (
                change.cause == cause
                and change.target == suspect.definition.name
                and change.layer in (None, suspect.layer)
            ):
                return suspect
    return None


def place_text(step: int, stage: str | None, node: str, op: str, phase: str) -> str:
    when = f"At step {step}" + (f" (phase {stage})" if stage else "")
    return f"{when}, in the {_PHASES[phase]} of {node} ({op})"


def _sentence(finding: Finding, check: Check, measure: Measure, suspects: Iterable[Suspect]) -> str:
    subject = check.subject or check.tensor
    if measure.problem or not finding.worst:
        what = f"{subject} {measure.problem}"
    else:
        worst, size = finding.worst[0], measure.error.size
        digits = _digits_to_tell(worst.value, worst.expected)
        allowance = "must be exact" if worst.allowance < 1e-300 else f"allowance {worst.allowance:.2g}"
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
    sentence = f"{place_text(finding.step, finding.stage, finding.node, finding.op, finding.phase)}: {what}."
    nodes = list(dict.fromkeys(suspect.node for suspect in suspects))
    if len(nodes) > 1:
        sentence += f" The nodes from {nodes[0]} to {nodes[-1]} could only be judged together."
    return sentence + (f" Cause: {finding.cause}." if finding.cause else "")


def _digits_to_tell(first: float, second: float) -> int:
    return next((digits for digits in range(7, 17) if f"{first:.{digits - 1}g}" != f"{second:.{digits - 1}g}"), 17)
