"""Takes a program's events as they arrive, from any number of processes, and gives the result."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.known.record import KnownDifferences
from harness.ops.dtypes import FLOATS
from harness.results import Finding, Phase, Result
from parity_recorder.events import Backward, Begin, End, Hello, Note, Orders, Skipped, Step, Stopped, Unseen

from .calls import CallJudge
from .not_finite import NotFinite
from .reading import array_of, defined_ops, kernel_table
from .recorded import check_allowed, explain, reword_for_a_call
from .remarks import Remarks
from .replicas import Replicas
from .tally import Tally

_PHASES: dict[Phase, str] = {"forward": "forward pass", "backward": "backward pass", "update": "updates"}


def orders_for(steps: int | None) -> Orders:
    defined = [*defined_ops("torch", "aten"), *defined_ops("paddle", "paddle")]
    functions = [f"paddle.{name}{end}" for name in kernel_table("paddle") for end in ("", "_")]
    return Orders(steps, defined, "first_forward", functions=functions)


@dataclass
class Process:
    hello: Hello
    running: dict[int, Begin] = field(default_factory=dict)
    last: Begin | None = None
    """The latest op that began, without its arguments."""
    not_finite: NotFinite = field(default_factory=NotFinite)
    losses: list[float] = field(default_factory=list)
    """For each step, the sum of what its backward passes began at."""
    steps: int = 0
    skipped: int = 0
    is_stopped: bool = False


class ProgramAudit:
    def __init__(self, record: KnownDifferences, allowed: Collection[str] = ()) -> None:
        check_allowed(record, allowed)
        self._record, self._allowed = record, allowed
        self.tally, self._remarks, self._replicas = Tally(), Remarks(), Replicas()
        self.calls = CallJudge(self.tally)
        self.processes: dict[Hashable, Process] = {}
        self._devices: dict[str, None] = {}

    def take(self, sender: Hashable, event: Any) -> None:
        if isinstance(event, Hello):
            self.processes[sender] = Process(event)
            return
        process = self.processes[sender]
        match event:
            case Begin():
                process.running[event.id], process.last = event, dataclasses.replace(event, arguments={})
                self._devices[event.device] = None
            case End():
                begin = process.running.pop(event.id)
                self.calls.judge(process.hello.framework, begin, event)
                process.not_finite.call(begin, event)
                self._remarks.call(begin, event)
            case Unseen(is_arithmetic=False):
                self.tally.aside[event.name] += 1
            case Unseen():
                self.tally.not_judged(event.name, event.reason, event.site)
            case Backward():
                process.not_finite.backward(event)
                _add_loss(process, event)
            case Step():
                process.steps = max(process.steps, event.site.step + 1)
                process.not_finite.stepped()
                self._remarks.step(event)
                self._replicas.step(event)
            case Skipped():
                process.skipped += 1
                process.not_finite.skipped()
                del process.losses[event.site.step :]
            case Note():
                self._remarks.note(event)
            case Stopped():
                process.is_stopped = True

    @property
    def steps(self) -> int:
        return max((process.steps for process in self.processes.values()), default=0)

    def result(self, name: str, fault: tuple[Any, Finding] | None = None) -> Result:
        """`fault` is the status and the finding of a program that did not end well."""
        processes = list(self.processes.values())
        main = max(processes, key=lambda process: process.steps, default=None)
        result = Result(
            case=name,
            adapter=main.hello.framework if main else "python",
            device=next((device for device in self._devices if device != "cpu"), "cpu"),
            status="pass",
            framework_version=main.hello.version if main else None,
            losses=main.losses if main else [],
            findings=self._findings(),
            counts={phase: count for phase, count in self.calls.counts.by_phase().items() if count.total},
            passed_ops=sorted(self.calls.passed_ops),
            remarks=[*self._remarks.all(), *self._replicas.remarks],
            modules=self.tally.modules,
            unjudged_calls=self.tally.unjudged,
            worst_ratio=max(
                (each for module in self.tally.modules if (each := module.worst_ratio or 0) <= 1), default=None
            ),
            notes=list(self.calls.counts.notes()),
            scope=self._scope(),
        )
        result.unjudged = self._unjudged(result)
        unknown = [finding for finding in result.findings if not finding.known]
        if fault:
            result.status, result.reason = fault[0], fault[1].message
            result.findings.append(fault[1])
        elif unknown:
            result.status, result.reason = "fail", unknown[0].message
        elif result.unjudged:
            result.status, result.reason = "unjudged", " ".join(result.unjudged)
        elif result.findings:
            reasons = dict.fromkeys(finding.known.reason for finding in result.findings if finding.known)
            result.status, result.reason = "known", " ".join(reasons)
        return result

    def _findings(self) -> list[Finding]:
        versions = {process.hello.framework: process.hello.version for process in self.processes.values()}
        defects, made = self.calls.defects, []
        for defect in defects:
            call, finding = self.calls.failed[defect], defect.finding
            explain(defect, call, versions[call.framework], self._record, self._allowed, self.calls.dtypes)
            reword_for_a_call(finding)
        for process in self.processes.values():
            process.not_finite.finish()
            made += process.not_finite.findings
        # A kernel that makes a NaN wrongly has its own finding, and a NaN reaches the other ranks too.
        wrong = {(each.finding.source, each.finding.node) for each in defects if each.finding.ratio == np.inf}
        made = sorted(made, key=lambda finding: (finding.step, finding.variant == "not_finite"))[:1]
        findings = [
            *(each.finding for each in defects),
            *(each for each in made if (each.source, each.node) not in wrong),
        ]
        return sorted([*findings, *self._replicas.findings], key=lambda finding: finding.step)

    def _unjudged(self, result: Result) -> list[str]:
        if not self.processes:
            return ["Nothing was judged: no op of PyTorch or Paddle ran in it."]
        if not self.tally.phases.total():
            return ["Nothing was judged: it did no arithmetic that could be."]
        trains = any(process.losses or process.steps for process in self.processes.values())
        due = [phase for phase in _PHASES if phase == "forward" or (trains and phase == "backward") or self.steps]
        blind = [phase for phase in due if phase not in result.counts or not result.counts[phase].judged]
        sentences = [f"No value of its {_PHASES[phase]} could be judged." for phase in blind]
        if not self.steps and any(process.skipped for process in self.processes.values()):
            sentences.append("The loss scaler skipped every step.")
        return sentences

    def _scope(self) -> dict[str, str]:
        tally, skipped = self.tally, max((process.skipped for process in self.processes.values()), default=0)
        if not (total := tally.arithmetic.total()):
            return {}
        defined, replayed = tally.arithmetic["defined"], tally.arithmetic["replayed"]
        scope = {
            "Steps": (f"{self.steps}" if self.steps else "none of an optimizer")
            + f", and {skipped} that the loss scaler skipped" * bool(skipped),
            "Precision": ", ".join(name for name, _ in self.calls.dtypes.most_common() if name in FLOATS),
            "Arithmetic calls": f"{total:,}: {defined:,} judged by definition, {replayed:,} by a replay in float64, "
            f"{total - defined - replayed:,} not judged",
        }
        scope["Replayed"] = _listed(tally.replayed_ops)
        scope["Random, integer and collective calls, not judged"] = _listed(tally.aside)
        scope["Processes"] = str(len(self.processes)) * (len(self.processes) > 1)
        return {heading: text for heading, text in scope.items() if text}


def _listed(ops: Counter[str]) -> str:
    return ", ".join(f"{op} ({count:,})" for op, count in ops.most_common())


def _add_loss(process: Process, event: Backward) -> None:
    if len(event.losses) == 1 and event.losses[0].values.size == 1:
        process.losses += [0.0] * (event.site.step + 1 - len(process.losses))
        process.losses[event.site.step] += float(array_of(event.losses[0]).astype(np.float64).item())
