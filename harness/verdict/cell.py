"""Judges one case on one adapter and device."""

import dataclasses
import hashlib
import re
import traceback
from contextlib import closing

import numpy as np

from harness.adapter import Adapter, Case, SkippedError, UnsupportedError
from harness.adapter.answers import Answers
from harness.adapter.driver import Announce, CaseStep, Driver, FrameworkError, check_supported
from harness.adapter.registry import load_related, missing_framework
from harness.case.sources import seeded
from harness.errors import InputError
from harness.graph.recording import Weights
from harness.ops.arrays import HostArray
from harness.referee import Audit
from harness.referee.defects import Defect
from harness.results import Drift, Finding, Phase, Reason, Result
from harness.results.drift import loss_drift, parameter_drift
from harness.support.text import listed

from . import expectations
from .comparisons import Comparisons
from .consequences import can_spoil
from .faults import fault_finding
from .fingerprints import Digest, digest, outcome, sketch
from .parts import Parts
from .plain_run import plain_run
from .rerun import settled

_LONGEST_ERROR = 400
_FRAME = re.compile(r'^ *(In user code:$|File ".*", line \d+, in .*(\n {6}.*)?)', re.MULTILINE)
"""Paddle puts the stack that built a program into the message. It stays in the result's `stderr`."""


def judge(
    case: Case,
    adapter: Adapter,
    device: str = "cpu",
    *,
    announce: Announce | None = None,
    nudge: bool = False,
) -> Result:
    """Run and audit a case in this process. Known differences are not applied here.

    `announce` hears where the run is. With `nudge`, the result also says how far one ulp moves the training.
    """
    result = Result(case=case.name, adapter=adapter.name, device=device, status="pass")
    try:
        if reason := missing_framework(adapter):
            raise SkippedError(reason)
        answers = Answers(adapter)
        result.framework_version = answers.version()
        result.flags = answers.prepare(case, device)
        check_supported(case, adapter)
        _Cell(Driver(case, adapter, device, announce), result).run(nudge)
    except SkippedError as error:
        result.status, result.reason = "skipped", str(error)
    except UnsupportedError as error:
        result.status, result.reason = "unsupported", str(error)
    except InputError as error:
        result.status, result.reason = "error", str(error)
    if result.findings and result.status != "error":
        result.status, result.reason = "fail", result.findings[0].message
    elif result.unjudged and result.status == "pass":
        # A sweep moves the values blindly, and may leave an op's domain. That is no fault of the case.
        result.status, result.reason = "skipped" if case.origin.swept else "unjudged", result.why_unjudged
    return result


class _Cell:
    def __init__(self, driver: Driver, result: Result) -> None:
        self._driver, self._case, self._result = driver, driver.case, result
        self._audit = Audit(driver.conditions, alive=driver.announce_again)
        self._comparisons, self._parts = Comparisons(driver), Parts(driver.case)
        self._digests: list[Digest] = []
        self._defects: list[Defect] = []
        self._misses: list[expectations.Miss] = []
        self._expected: set[Phase] = set()
        self._first_step: dict[str, HostArray | None] = {}

    def run(self, nudge: bool) -> None:
        result, audit = self._result, self._audit
        failure = None
        try:
            self._recorded_run()
        except FrameworkError as error:
            failure = error
            if error.unfinished:
                audit.unfinished_step(error.unfinished)
        self._defects = sorted(settled(audit, self._driver, recorded=True), key=lambda defect: defect.order)
        result.findings = [defect.finding for defect in self._defects]
        self._add_misses()
        if failure:
            self._add_failure(failure, "")
        else:
            self._further_runs(nudge)
        result.counts, result.unjudged = audit.counts.by_phase(), list(audit.counts.unjudged(self._expected))
        result.findings.sort(key=lambda finding: finding.step)
        result.passed_ops = sorted(audit.passed_ops.intersection(self._case.info.uses))
        result.parts = dict(self._parts.tested)
        result.heat, result.worst_ratio = audit.heat.finished(), audit.worst_ratio
        loosened = [
            f"{path} is loosened {each.factor:g} times: {each.reason}" for path, each in self._case.loosened.items()
        ]
        result.loosened = list(self._case.loosened)
        result.notes = [*self._case.notes, *loosened, *audit.notes, *audit.counts.notes()]

    def _further_runs(self, nudge: bool) -> None:
        during = "without recording, "
        try:
            digests, findings = plain_run(self._driver, self._audit, self._defects, self._digests, self._first_step)
            self._result.findings += findings
            during = "in the run that it is compared with, "
            self._twin_run(digests)
            self._add_comparisons()
            during = "from weights one ulp away, "
            if nudge and self._case.optimizers:
                self._nudged_run()
        except FrameworkError as error:
            self._add_failure(error, during)

    def _recorded_run(self) -> None:
        result, after = self._result, {}
        with closing(self._driver.steps(recorded=True)) as case_steps:
            for case_step in case_steps:
                self._audit.step(case_step)
                self._parts.see(case_step, self._audit.judged)
                self._comparisons.see(case_step)
                self._digests.append(digest(self._case, case_step))
                if (loss := case_step.loss_value) is not None:
                    result.losses.append(loss)
                if case_step.index == 0:
                    self._see_first_step(case_step)
                after = dict(case_step.after)
                # Or else its tensors would stay while the next step's are recorded.
                del case_step
        result.digest = hashlib.sha256(b"".join(each.values for each in self._digests)).hexdigest()[:16]
        result.sketch = self._sketch(after)

    def _see_first_step(self, case_step: CaseStep) -> None:
        case, audit = self._case, self._audit
        self._misses = list(expectations.misses(case, case_step, audit.maths))
        hidden = expectations.unseen(case, case_step)
        for path, values in case.expect.items():
            phase = expectations.locate(case, path)[2]
            if path in hidden:
                audit.counts.add(phase, path, values.size, {Reason.HIDDEN: values.size})
            elif path not in case.inputs and not case.optimizers:
                self._expected.add(phase)
        if audit.certain.found or audit.faint.found:
            self._first_step = dict(outcome(case, case_step))

    def _sketch(self, weights: Weights) -> list[float]:
        trained = self._case.stages[-1].parameters if self._case.optimizers else ()
        return sketch({path: weights[path] for path in trained if path in weights})

    def _twin_run(self, digests: list[Digest]) -> None:
        if self._driver.adapter.twin is None or self._result.findings:
            return
        ours, twin = self._driver, load_related(self._driver.adapter, self._driver.adapter.twin)
        stages = tuple(dataclasses.replace(stage, sorted_gradients=True) for stage in self._case.stages)
        theirs = Driver(dataclasses.replace(self._case, stages=stages), twin, ours.device, ours.announce)
        with closing(theirs.steps(recorded=False)) as case_steps:
            pairs = zip(case_steps, digests, strict=True)
            differing = next((case_step for case_step, own in pairs if digest(self._case, case_step) != own), None)
        if differing:
            self._result.findings.append(self._twin_finding(differing, twin.name))

    def _twin_finding(self, theirs: CaseStep, twin: str) -> Finding:
        step = theirs.step.index
        with closing(self._driver.steps(recorded=False)) as case_steps:
            ours = next(case_step for case_step in case_steps if case_step.index == step)
        why = f"It must equal {twin} bit for bit."
        for (path, got), (_, expected) in zip(outcome(self._case, ours), outcome(self._case, theirs), strict=True):
            if not (measure := expectations.within(got, expected, 0, 0)).passes:
                return expectations.mismatch(self._case, step, ours.stage.name, path, measure, "twin", why)
        problem = f"the step differs in the sign of a zero, or from run to run. {why}"
        return fault_finding(self._case, step, None, "forward", problem).model_copy(update={"check": "twin"})

    def _nudged_run(self) -> None:
        case, result = self._case, self._result
        weights = {
            path: np.nextafter(
                value,
                seeded(case.seed, f"..nudge {path}").choice([-np.inf, np.inf], value.shape).astype(value.dtype),
            )
            for path, value in case.initial_weights().items()
        }
        losses, after = [], {}
        with closing(self._driver.steps(False, weights)) as case_steps:
            for case_step in case_steps:
                losses += [] if case_step.loss_value is None else [case_step.loss_value]
                after = dict(case_step.after)
        result.nudge_drift = Drift(
            loss=loss_drift(result.losses, losses) or 0.0,
            parameters=parameter_drift(result.sketch, self._sketch(after)) or 0.0,
        )

    def _cause_of(self, miss: Finding) -> Finding | None:
        """The first of the audit's findings that can have changed the tensor."""
        spoiling = (defect for defect in self._defects if can_spoil(self._case, defect, miss.tensor, miss.step))
        return next((defect.finding for defect in spoiling), None)

    def _add_misses(self) -> None:
        spoiled: dict[str, list[str]] = {}
        for miss in self._misses:
            if miss.maths_agree and (cause := self._cause_of(miss.finding)):
                spoiled.setdefault(cause.node, []).append(miss.finding.tensor)
            else:
                self._result.findings.append(miss.finding)
        for node, tensors in spoiled.items():
            self._audit.notes[f"the finding at {node} is also why `expect` is missed for {listed(tensors)}"] = None

    def _add_comparisons(self) -> None:
        """A finding accounts for a miss if it reaches every tensor that is off, and right maths meet the comparison."""
        outcomes = self._comparisons.outcomes()
        for position, (comparison, misses) in enumerate(outcomes):
            self._result.comparisons.append(comparison)
            causes = list(map(self._cause_of, misses))
            unexplained = next((miss for miss, cause in zip(misses, causes, strict=True) if not cause), None)
            if misses and not unexplained and self._comparisons.holds_by_the_maths(position):
                comparison.detail = f"{comparison.detail}, after the finding at {causes[0] and causes[0].node}"
            elif misses:
                self._result.findings.append(unexplained or misses[0])

    def _add_failure(self, failure: FrameworkError, during: str) -> None:
        result, raised = self._result, failure.__cause__
        result.stderr = "".join(traceback.format_exception(raised))[-10 * _LONGEST_ERROR :]
        text = " ".join(_FRAME.sub("", str(raised)).split())
        if len(text) > 2 * _LONGEST_ERROR:
            # Some frameworks put a traceback first and the reason last.
            text = f"{text[:_LONGEST_ERROR]} ... {text[-_LONGEST_ERROR:]}"
        problem = f"{during}the framework raised {type(raised).__name__}: {text}"
        if any(defect.is_misshapen and defect.finding.step == failure.step for defect in self._defects):
            self._audit.notes[f"the wrong shape ended the run: {problem}"] = None
            return
        result.findings.append(fault_finding(self._case, failure.step, failure.node, failure.phase, problem))
        result.status, result.reason = "error", result.findings[-1].message
