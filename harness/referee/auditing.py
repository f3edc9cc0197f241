"""Audits the steps of one run as they arrive."""

import dataclasses
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np

from harness.graph import Conditions, Opaque, RecordedStep, Recording
from harness.graph.nodes import all_nodes
from harness.ops.arrays import Array
from harness.ops.rule import listed_name
from harness.results import Finding, Reason

from . import data_checks
from .blocks import clear_pass
from .bounded.array import value_of
from .causes import diagnose, fits, plain_distortions, rivals, tried, without_spare_changes
from .checks import GIVEN, Check
from .counts import BUFFERS, GRADIENTS, LOSS, OUTPUTS, UPDATES, WEIGHT_GRADIENTS, Counts, Part
from .defects import Defect, Defects, merged
from .doubts import Doubts, Key
from .exemptions import judged, not_judged
from .heat import HeatMap
from .hypotheses import TRUTH, Cause, Hypothesis, Maths, MathsChange
from .measure import Measure
from .pass_checks import PassChecks
from .sentences import place_text
from .update_checks import OptimizerHistory, UpdateChecks

_MOST_REMEMBERED = 24
_MOST_SEARCHES = 4
"""For one tensor. A fault with no name, or with a new number at every step, is not searched for ever."""


class Audit:
    def __init__(
        self,
        conditions: Conditions,
        established: Sequence[Hypothesis] = (),
        alive: Callable[[], None] = lambda: None,
        mark: Callable[[Check, int], Check] | None = None,
        counts: Counts | None = None,
        can_be_rerun: bool = True,
    ) -> None:
        """`alive` is called as the work goes on, so that a long search for a cause is not taken for a hang.

        `mark` tells of each check, at each step, what another run has found to spoil it.
        """
        self._alive = alive
        self._can_be_rerun = can_be_rerun and conditions.dtype.wider is not None
        self.certain, self.faint = Defects(), Defects()
        """The faint ones are close to rounding, so that a rerun in float64 may name them better."""
        self.doubts = Doubts()
        self.heat = HeatMap(conditions.length)
        self.notes: dict[str, None] = {}
        self.worst_ratio = self._worst_failure = 0.0
        self.passed_ops: set[str] = set()
        self.judged: set[Key] = set()
        """The latest step's checks, but for those of which every value was exempt."""
        self.mark, self.counts = mark, counts or Counts()
        self.largest_errors: dict[Key, float] = {}
        """Of each failed check, relative to its values."""
        self.given = established
        """What an audit of another run of the case has established."""
        self.established = list(established)
        """Hypotheses that have explained something. Later steps are held against them first."""
        self._maths = functools.lru_cache(16)(functools.partial(Maths, conditions=conditions))
        self._searches: dict[Key, int] = {}
        self._histories: dict[str | None, dict[int, OptimizerHistory]] = {}
        self._previous: dict[str, Array] = {}
        self._accumulating = False

    @property
    def findings(self) -> list[Finding]:
        """One for each root cause so far, in the order in which they first showed."""
        defects = merged(self.certain.found, self.faint.found)
        return [defect.finding for defect in sorted(defects, key=lambda defect: defect.order)]

    def maths(self, hypothesis: Hypothesis) -> Maths:
        self._alive()
        return self._maths(hypothesis)

    def step(self, step: RecordedStep, judged: bool = True, only: Container[Key] | None = None) -> None:
        """Take the next step, or `only` some of its checks. One that is not judged moves the optimizers' history on."""
        self.judged = set()
        with np.errstate(all="ignore"):
            updates = UpdateChecks(step, self.maths, self._history(step))
            followed: dict[str, Hypothesis] = {}
            if judged:
                followed = self._judge_all(step, self._groups(step, updates), only)
            updates.advance(lambda path: followed.get(path, TRUTH))
        self._previous = step.record.gradients
        self._accumulating = step.update is not None and not step.update.is_due

    def checks(self, step: RecordedStep) -> list[Check]:
        """What the next step is held to, in the order of its tensors."""
        updates = UpdateChecks(step, self.maths, self._history(step))
        return [check for group in self._groups(step, updates) for check in group]

    def _groups(self, step: RecordedStep, updates: UpdateChecks) -> Iterator[list[Check]]:
        """The update's checks are made last, since they hold several copies of the parameters."""
        passes = PassChecks(step, self.maths, self._previous, self._accumulating, updates.loss_scale)
        for group in ([*self._opening(step, passes), *passes.state(), *passes.backward()], updates.checks()):
            yield [self.mark(check, step.index) if self.mark else check for check in group]

    def judge(self, step: RecordedStep, checks: list[Check]) -> float:
        """Take the checks of one call of a kernel. Gives their largest error over allowance."""
        earlier, self.worst_ratio, self._worst_failure = self.worst_ratio, 0.0, 0.0
        self._judge_all(step, [checks])
        worst, self.worst_ratio = self.worst_ratio, max(earlier, self.worst_ratio)
        return max(worst, self._worst_failure)

    def unfinished_step(self, step: RecordedStep) -> None:
        """Judge the part of a forward pass that ran before the framework raised."""
        with np.errstate(all="ignore"):
            self._judge_all(step, [self._opening(step, PassChecks(step, self.maths, {}, False))])

    def _opening(self, step: RecordedStep, passes: PassChecks) -> list[Check]:
        given = (*data_checks.starting_weights(step), *data_checks.batches(step))
        return [*given, *passes.forward()]

    def _history(self, step: RecordedStep) -> OptimizerHistory:
        if step.start:
            resumed = self._histories[step.start.resumes] if step.start.resumes else {}
            self._histories[step.stage_name] = {index: history.resumed() for index, history in resumed.items()}
            self._previous, self._accumulating = {}, False
        histories = self._histories.setdefault(step.stage_name, {})
        return histories.setdefault(step.update.index, OptimizerHistory()) if step.update else OptimizerHistory()

    def _judge_all(
        self, step: RecordedStep, groups: Iterable[list[Check]], only: Container[Key] | None = None
    ) -> dict[str, Hypothesis]:
        if step.loader_problem:
            self._loader_finding(step, step.loader_problem)
        followed = {}
        misshapen = False
        has_opaque_nodes = any(isinstance(node.op, Opaque) for node in all_nodes(step.graph))
        changes = []
        for position, (check, checks) in enumerate((check, group) for group in groups for check in group):
            if check.slack is not None:
                changes.append(check)
            if only is not None and check.key not in only:
                continue
            if check.problem:
                self.certain.add(step, position, check, Measure(math.inf, check.problem.text), check.problem.cause)
            if has_opaque_nodes and any(isinstance(op, Opaque) for op in check.ops):
                self._count(step, check, {Reason.OPAQUE: _size(check)})
                continue
            # After a tensor of a wrong shape, the maths of later nodes may not apply at all.
            if misshapen and not _applies(check):
                is_explained = any(fits(check, hypothesis) for hypothesis in self.established)
                self._count(step, check, {} if is_explained else {Reason.EARLIER_FAULT: _size(check)})
                continue
            measure = self._measured(check)
            if measure.problem and check.follows_a_fault:
                self._count(step, check, {Reason.EARLIER_FAULT: _size(check)})
                continue
            reasons = not_judged(check, measure)
            self._count(step, check, reasons, Reason.LOOSENED in measure.exempt and not measure.is_telling(check.widen))
            if measure.passes:
                may_add_ops = check.op not in self.passed_ops or check.may_be_deep or check.phase == "update"
                if may_add_ops and _size(check) > sum(reasons.values()):
                    self.passed_ops.update(listed_name(suspect.definition) for suspect in check.suspects())
                self._passed(step, check, measure)
                continue
            misshapen |= measure.problem is not None and check.got is not None
            if (why := self._failed(step, position, check, measure, checks)) and check.phase == "update":
                followed[check.tensor] = why
        if self._can_be_rerun:
            self.doubts.note_update(step.index, changes)
        return followed

    def _measured(self, check: Check) -> Measure:
        """A stretch that goes on following an established cause is not searched for other valid answers."""
        if self.established and check.is_stretch:
            plain = check.against(check.expected(TRUTH))
            if plain.passes or any(fits(check, each) for each in self._relevant(check)):
                return plain
        return clear_pass(check) or judged(check, TRUTH)

    def _count(self, step: RecordedStep, check: Check, reasons: dict[Reason, int], is_unbounded: bool = False) -> None:
        if step.call:
            self.counts.add(step.call.phase, step.call.kernel, _size(check), reasons)
            return
        if not reasons or _size(check) > sum(reasons.values()):
            self.judged.add(check.key)
        parts = self._parts(step, check)
        if Reason.WIDE in reasons:
            # A loss that cancels to rounding, as the sum of a norm's output does, says nothing against its training.
            parts = [part for part in parts if part != LOSS]
        if step.stage_name:
            parts = [part._replace(stage=step.stage_name) for part in parts]
        self.counts.add(check.phase, check.tensor, _size(check), reasons, parts, is_unbounded)

    def _parts(self, step: RecordedStep, check: Check) -> list[Part]:
        """What is given, or does not move, says nothing about a phase."""
        path = check.tensor.removesuffix(".grad")
        if check.op in GIVEN:
            return []
        if check.phase == "forward":
            return [OUTPUTS, LOSS] if path == step.loss and step.update else [OUTPUTS]
        if check.phase == "backward":
            return [GRADIENTS] * (path != step.loss) + [WEIGHT_GRADIENTS] * (path in step.tensors.parameters)
        return [BUFFERS] if check.phase == "state" else [UPDATES] * (check.slack is not None)

    def _row(self, check: Check) -> str:
        return check.node if check.site.startswith("..") else check.site

    def _passed(self, step: RecordedStep, check: Check, measure: Measure) -> None:
        self.worst_ratio = max(self.worst_ratio, measure.ratio)
        if check.op not in GIVEN and not step.call:
            self.heat.add(check.phase, self._row(check), step.index, measure.ratio)
        if self._can_be_rerun and check.widen == 1:
            self.doubts.note_pass(step.index, check, measure)

    def _failed(
        self, step: RecordedStep, position: int, check: Check, measure: Measure, checks: list[Check]
    ) -> Hypothesis | None:
        why = self._explain(check, checks)
        faint = self._can_be_rerun and self.doubts.is_faint(step.index, check, measure, why)
        cause: Hypothesis | Cause | None = why
        if why is None and measure.problem and check.got is not None and check.expected(TRUTH) is None:
            zero = not np.any(check.got)
            cause = Cause("zero_gradient", "the gradient is zero, not absent") if zero else _UNASKED
        alike = (
            [each for each in self._relevant(check) if each != why and len(each.causes) == 1]
            if why and not check.is_stretch
            else []
        )
        also_fitting = [each.causes[0] for each in alike if each.changes and fits(check, each)]
        (self.faint if faint else self.certain).add(step, position, check, measure, cause, also_fitting)
        self._worst_failure = max(self._worst_failure, measure.ratio)
        if not step.call:
            self.heat.add(check.phase, self._row(check), step.index, measure.ratio)
        relative = measure.relative(check.slack)[1]
        self.largest_errors[check.key] = max(self.largest_errors.get(check.key, 0), relative)
        return why

    def _relevant(self, check: Check) -> list[Hypothesis]:
        names = {suspect.definition.name for suspect in check.suspects()}
        relevant = [
            hypothesis
            for hypothesis in reversed(self.established)
            if hypothesis.targets <= names and not _is_bound(hypothesis)
        ]
        return relevant + list(_together(relevant))

    def _explain(self, check: Check, checks: list[Check]) -> Hypothesis | None:
        relevant = self._relevant(check)
        why = next((hypothesis for hypothesis in relevant if fits(check, hypothesis)), None)
        why = why or next((hypothesis for hypothesis in relevant if fits(check, hypothesis, thorough=True)), None)
        if why and why not in self.established:
            why = without_spare_changes(check, why)
        if why is None:
            why = _leaving_out(check, relevant) or self._again(check)
        if why is None and self._searches.get(check.key, 0) < _MOST_SEARCHES:
            related = [other for other in checks if other is not check and _shares_a_site(check, other)]
            why = diagnose(check, related, [each for each in relevant if each.changes][:2])
            self._searches[check.key] = self._searches.get(check.key, 0) + (1 if why else _MOST_SEARCHES // 2)
            if why:
                self.established = [*self.established, *rivals(check, why, related), why][-_MOST_REMEMBERED:]
        return why

    def _again(self, check: Check) -> Hypothesis | None:
        """An established distortion that is tied to one step's values, made anew for this check."""
        bound = [each for each in self.established if _is_bound(each)]
        if not bound:
            return None
        causes = {each.causes[-1] for each in bound}
        bases = dict.fromkeys([TRUTH, *(TRUTH.but(changes=each.changes) for each in bound)])
        remade = (each for base in bases for each in plain_distortions(check, base))
        return next((each for each in remade if each.causes[-1] in causes and fits(check, each)), None)

    def _loader_finding(self, step: RecordedStep, problem: str) -> None:
        if any(defect.finding.op == "loader" for defect in self.certain.found):
            return
        index, stage = step.index, step.stage_name
        message = f"{place_text(index, stage, 'loader', 'loader', 'forward')}: {problem}."
        finding = Finding(
            step=index,
            stage=stage,
            node="loader",
            op="loader",
            phase="forward",
            tensor="loader",
            message=message,
            cause="the loader gives a wrong number of batches",
            variant="loader_length",
        )
        self.certain.found.append(Defect(finding, None, {"..data"}, (index, -1), index))


def audit(recording: Recording) -> Audit:
    """Judge every step. The result has the `findings`, and the `counts` of what was judged."""
    result = Audit(recording.conditions)
    for step in recording.steps:
        result.step(step)
    return result


_UNASKED = Cause("unasked_gradient", "a gradient arrives where none should")


def _size(check: Check) -> int:
    return 0 if check.got is None else int(check.got.size)


def _applies(check: Check) -> bool:
    """An operand of the wrong shape may be broadcast, which gives the maths' gradients a wrong shape too."""
    measured = tried(check, TRUTH)
    return measured is not None and not (check.phase == "backward" and check.got is not None and measured.problem)


def _leaving_out(check: Check, hypotheses: Sequence[Hypothesis]) -> Hypothesis | None:
    """The maths that explain a missing gradient, because they make no use of the operand."""
    if check.got is not None or check.is_stretch or not np.any(due := value_of(check.expected(TRUTH))):
        return None
    as_zero = dataclasses.replace(check, got=np.zeros(due.shape))
    fitting = (each for each in hypotheses if each.changes and fits(as_zero, each))
    # A zero also fits maths whose allowance is wide.
    return next((each for each in fitting if not np.any(value_of(check.expected(each)))), None)


def _together(hypotheses: Sequence[Hypothesis]) -> Iterator[Hypothesis]:
    """The first one for each definition, all at once: differences that were found apart may meet in one tensor."""
    changes: tuple[MathsChange, ...] = ()
    for hypothesis in hypotheses:
        taken = {change.target for change in changes}
        if not hypothesis.distortion and not hypothesis.own_cause:
            changes += tuple(change for change in hypothesis.changes if change.target not in taken)
    overflows = any(hypothesis.overflows and hypothesis.changes for hypothesis in hypotheses)
    if changes and (joint := Hypothesis(changes, overflows=overflows)) not in hypotheses:
        yield joint


def _is_bound(hypothesis: Hypothesis) -> bool:
    return hypothesis.distortion is not None and not hypothesis.distortion.cause.fitted


def _shares_a_site(check: Check, other: Check) -> bool:
    if other.site == check.site:
        return True
    return check.is_stretch and any(suspect.layer == other.site for suspect in check.suspects())
