"""Merges failed checks into findings, one for each root cause, and the findings of several runs into one list."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.graph import CallSite, RecordedStep
from harness.ops import Clip
from harness.results import VARYING, Finding

from .bounded.array import value_of
from .checks import DOES_NOT_APPLY, GIVEN, Check, Suspect
from .half_causes import OF_HALF_PRECISION
from .hypotheses import SHAKE, TRUTH, Cause, Hypothesis
from .measure import Measure, root_mean_square
from .sentences import sentence

_MOST_LISTED = 50
_SPREADING = frozenset({"dtype", "lower_precision", "permuted", "reshaped", "reversed", "transposed"})
"""A forward result spoiled in these ways spoils the node's gradients in a way that has no name."""
_FOLLOWING = _SPREADING | {"missing_gradient", "zero"}
"""What a forward fault with no name may do to the node's gradients."""
_FAR_REACHING = frozenset(
    {"dtype", "first_place_only", "not_accumulated", "not_cleared", "other_branch", "places_summed"}
)
"""These are one cause, whichever ops they reach."""


@dataclass(eq=False)
class Defect:
    """A finding, and the failed checks that it stands for."""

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
    size: float = 0.0
    """Of a kernel's calls: the largest error, relative to the result, in the norm."""

    @property
    def is_about_what_is_given(self) -> bool:
        return self.finding.op in GIVEN

    @property
    def is_tentative(self) -> bool:
        """Whether its cause is a fitted number that has never held twice."""
        return self.cause is not None and self.cause.fitted and not self.borne_out

    def goes_on(self, step: int, check: Check) -> bool:
        return check.key in self.keys and self.finding.step < step <= self.last_step + 1

    def began_with(self, other: "Defect") -> bool:
        together = (self.finding.step, self.finding.phase) == (other.finding.step, other.finding.phase)
        return together and not self.sites.isdisjoint(other.sites)

    def withdraw_cause(self) -> None:
        finding = self.finding
        finding.message = finding.message.replace(" Cause: ", " At this step only: ")
        self.cause = finding.cause = finding.first_cause = finding.variant = None
        self.rivals, finding.other_variants = [], []

    def narrow(self, cause: Cause, op: str, rivals: Sequence[Cause]) -> None:
        """A later check has been explained by `cause` in `op`, and could be by `rivals`."""
        finding = self.finding
        if cause in self.rivals and self.cause not in rivals:
            finding.message = finding.message.replace(f"Cause: {finding.cause}", f"Cause: {cause.text}")
            self.cause, finding.cause, finding.variant = cause, cause.text, cause.key
            finding.first_cause = None
            # A schedule and an optimizer can explain the same update.
            if finding.phase == "update":
                finding.message, finding.op = finding.message.replace(f"({finding.op}):", f"({op}):", 1), op
        self.rivals = [each for each in self.rivals if each in (cause, *rivals) and each != self.cause]
        finding.other_variants = [each.key for each in self.rivals]

    def extend(self, step: int, check: Check, node: str, call: CallSite | None) -> None:
        finding = self.finding
        finding.steps += step != self.last_step
        self.last_step = step
        self.keys.add(check.key)
        tensor = _tensor(check, call)
        if tensor not in (finding.tensor, *finding.also) and len(finding.also) < _MOST_LISTED:
            finding.also.append(tensor)
        if node not in (finding.node, *finding.other_nodes) and (call or check.op == finding.op):
            finding.other_nodes.append(node)


def _size(check: Check, measure: Measure) -> float:
    """The error over the result, in the norm. A sum that cancels is set against its terms, as its rounding is."""
    size = measure.relative(check.slack)[0]
    if check.slack is None and 0 < size < math.inf:
        with contextlib.suppress(*DOES_NOT_APPLY):
            moved = value_of(check.expected(TRUTH.but(shaken=1))) - measure.expected
            # A uniform draw is this far from zero on average.
            terms = root_mean_square(np.nan_to_num(moved, posinf=0, neginf=0)) / (SHAKE / math.sqrt(3))
            return min(size, root_mean_square(measure.error) / terms)
    return size


class Defects:
    def __init__(self) -> None:
        self.found: list[Defect] = []

    def add(
        self,
        recorded: RecordedStep,
        position: int,
        check: Check,
        measure: Measure,
        why: Hypothesis | Cause | None,
        rivals: Sequence[Cause] = (),
    ) -> None:
        step, suspects, call = recorded.index, check.suspects(), recorded.call
        size = _size(check, measure) if call else 0.0
        sites = {check.site, *(suspect.layer for suspect in suspects if check.phase != "update")}
        causes = why.causes if isinstance(why, Hypothesis) else [why]
        for cause in causes:
            culprit = _culprit(suspects, why, cause)
            node, op = (culprit.node, culprit.definition.name) if culprit else (check.node, check.op)
            if culprit and isinstance(culprit.definition, Clip):
                op = f"clip_{op}"
            if call:
                node, op = call.node, call.op
            if defect := self._same_cause(step, check, op, cause, sites) or self._outgrown(step, check, cause):
                defect.borne_out |= cause == defect.cause and step > defect.finding.step
                defect.extend(step, check, node, call)
                defect.size = max(defect.size, size)
                defect.sites |= sites
                if cause:
                    defect.narrow(cause, op, rivals)
                if cause and defect.cause and cause.key == defect.cause.key and cause.text != defect.cause.text:
                    defect.finding.cause, defect.finding.first_cause = defect.cause.text + VARYING, defect.cause.text
                continue
            finding = Finding(
                step=step,
                stage=recorded.stage_name,
                node=node,
                op=op,
                phase=call.phase if call else check.phase,
                tensor=_tensor(check, call),
                cause=cause.text if cause else None,
                variant=cause.key if cause else None,
                ratio=measure.ratio,
                worst=measure.worst(),
            )
            if call:
                finding.source = call.source
                for element in finding.worst:
                    element.index = call.locate(element.index)
            finding.message = sentence(finding, check, measure, () if culprit or call else suspects, call)
            others = list(rivals) if len(causes) == 1 else []
            finding.other_variants = [each.key for each in others]
            defect = Defect(finding, cause, sites, (step, position), step, {check.key}, others)
            defect.is_misshapen, defect.size = measure.is_misshapen, size
            self.found.append(defect)

    def _outgrown(self, step: int, check: Check, cause: Cause | None) -> Defect | None:
        """The defect for a fault that goes on, though the number that described it at first no longer does."""
        if cause and not cause.fitted:
            return None
        tentative = [defect for defect in self.found if defect.is_tentative]
        defect = next((defect for defect in tentative if defect.goes_on(step, check)), None)
        if defect and defect.finding.steps == 1:
            for other in tentative:
                if other is not defect and other.began_with(defect):
                    defect.keys |= other.keys
                    self.found.remove(other)
            defect.withdraw_cause()
        return defect

    def _same_cause(self, step: int, check: Check, op: str, cause: Cause | None, sites: set[str]) -> Defect | None:
        for defect in self.found:
            near, known = not defect.sites.isdisjoint(sites), defect.cause
            alike = op == defect.finding.op and check.phase == defect.finding.phase
            if cause is None and known is None:
                same = near or (alike and step == defect.finding.step)
            elif cause is None or known is None:
                spread = known is not None and known.key in _SPREADING and defect.finding.phase == "forward"
                follows = (
                    cause is not None and cause.key in _FOLLOWING and defect.finding.phase == "forward" != check.phase
                )
                same = near and (known is None or spread) and (cause is None or cause.fitted or follows)
            elif cause.key != known.key:
                in_other_dtype = known.key == "dtype" and cause in OF_HALF_PRECISION
                same = near and (cause in defect.rivals or in_other_dtype or {known.key, cause.key} <= _SPREADING)
            elif near or cause.key in _FAR_REACHING:
                same = True
            else:
                same = alike and cause.text == known.text
            if same:
                return defect
        return None


def _tensor(check: Check, call: CallSite | None) -> str:
    return (call and call.parameter) or check.tensor


def merged(defects: Iterable[Defect], more: Iterable[Defect]) -> list[Defect]:
    """Of two that have one root, the earlier stays."""
    defects = list(defects)
    for defect in more:
        twin = next((other for other in defects if _same_root(defect, other)), None)
        first, later = (defect, twin) if twin is None or defect.order < twin.order else (twin, defect)
        if later and later.finding.op == first.finding.op:
            nodes = [first.finding.node, *first.finding.other_nodes, later.finding.node, *later.finding.other_nodes]
            first.finding.other_nodes = list(dict.fromkeys(nodes))[1:]
        defects = [other for other in defects if other is not twin] + [first]
    return defects


def _same_root(first: Defect, second: Defect) -> bool:
    """A tensor that failed for certain may show a second, fixed difference; anything else is the first again."""
    causes = [defect.cause for defect in (first, second)]
    if causes[0] and causes[1] and causes[0].key == causes[1].key:
        return first.finding.op == second.finding.op or not first.sites.isdisjoint(second.sites)
    if first.finding.rerun != second.finding.rerun and not OF_HALF_PRECISION.isdisjoint(causes):
        # What float64 shows too is no matter of rounding.
        return False
    vague = [cause is None or cause.fitted for cause in causes]
    return not first.sites.isdisjoint(second.sites) and (all(vague) or (any(vague) and first.keys <= second.keys))


def is_among(defect: Defect, others: Sequence[Defect]) -> bool:
    """The same cause at another node, or with another number, is another fault."""

    def is_same(cause: Cause | None) -> bool:
        return bool(
            cause and defect.cause and cause.key == defect.cause.key and (cause == defect.cause or not cause.fitted)
        )

    return any(
        any(map(is_same, (other.cause, *other.rivals)))
        and (other.finding.op == defect.finding.op or not other.sites.isdisjoint(defect.sites))
        for other in others
    )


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
    if isinstance(why, Hypothesis) and why.coarser and cause == why.own_cause:
        return next((suspect for suspect in suspects if suspect.definition.name == why.coarser.target), None)
    return None
