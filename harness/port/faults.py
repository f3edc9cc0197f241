"""Joins the referee's findings on each side's kernels with the differences between the sides."""

import math
from collections.abc import Iterator

import numpy as np

from harness.audit.recorded import reword_for_a_call
from harness.compare import Mismatch
from harness.compare.findings import NAMES, node_name
from harness.compare.relations import factor_between, simple_cause
from harness.compare.sizes import sizes
from harness.known.difference import Difference
from harness.ops.dtypes import FLOATS
from harness.referee.defects import Defect
from harness.results import Finding, Remark

from .passes import Side
from .runs import Outcomes, Runs, Traces

_ROUNDINGS = 8
HALVES = [name for name, dtype in FLOATS.items() if dtype.is_half]
Fault = tuple[int, Defect, Difference | None]


class KernelFaults:
    def __init__(self, sides: tuple[Side, Side]) -> None:
        self._sides = sides
        self._excused: set[str] = set()
        """The ids of the recorded differences that were stepped round."""
        self.variants: set[str | None] = set()
        self.remarks: dict[tuple[str, str | None], Remark] = {}

    def _all(self) -> list[Fault]:
        return [(side, *each) for side, own in enumerate(self._sides) for each in own.kernels.defects(own.record.known)]

    def any(self) -> bool:
        return bool(self._all())

    def _own(self) -> Iterator[Fault]:
        """A fault that both sides have is no difference between them."""
        faults = self._all()
        for side, defect, entry in faults:
            key = defect.finding.op, defect.finding.variant
            if any(other != side and (each.finding.op, each.finding.variant) == key for other, each, _ in faults):
                self._remark(defect, "On both sides")
            elif self._is_rounding(side, defect, entry):
                self._remark(defect, f"In the {NAMES[side]}, within the rounding of half precision")
            else:
                yield side, defect, entry

    def _is_rounding(self, side: int, defect: Defect, entry: Difference | None) -> bool:
        """A half-precision kernel may round more often than it should, and stay as near as the training's other ops."""
        units = [
            FLOATS[dtype].unit for op, dtype in self._sides[side].kernels.ops if op in defect.sites and dtype in HALVES
        ]
        variant = defect.finding.variant
        is_of_rounding = entry is not None or any(word in (variant or "") for word in ("half", "round"))
        return bool(units) and defect.size <= (_ROUNDINGS if is_of_rounding else 2 * (variant is None)) * max(units)

    def _remark(self, defect: Defect, opening: str) -> None:
        finding = defect.finding
        remark = Remark(kind="kernel", message=f"{opening}: {finding.message}", size=defect.size, source=finding.source)
        self.remarks.setdefault((finding.op, finding.variant), remark)

    def excused(self, runs: Runs, outcomes: Outcomes, size: str) -> list[Finding]:
        findings = []
        for side, outcome in zip(self._sides, outcomes, strict=True):
            for excuse in outcome.excuses.found if outcome.excuses else ():
                cause, node = f"in the {side.name}, {excuse.variant.cause}", excuse.node
                finding = Finding(step=runs.step, node=node, op=excuse.op, phase="forward", tensor=node, cause=cause)
                finding.variant = excuse.variant.key
                finding.message = f"A kernel is wrong: in the {side.name}'s {node}, {excuse.variant.cause}.{size}"
                findings.append(side.record.label(finding, excuse.entry, side.model))
                self._excused.add(excuse.entry.id)
                self.variants.add(finding.variant)
        return findings

    def unexplained(self, found: list[Mismatch], traces: Traces) -> list[Mismatch]:
        """Without the gradients of a layer whose backward kernel is wrong. Those behind it still count."""
        spoiled = [
            (side, node)
            for side, defect, _ in self._own()
            if defect.finding.phase == "backward"
            for node in (defect.finding.node, *defect.finding.other_nodes)
        ]
        return [
            each
            for each in found
            if not any(node_name(traces[side].quantities[each.name].layer, "") == node for side, node in spoiled)
        ]

    def statistic(self, runs: Runs, traces: Traces, name: str) -> tuple[str | None, str | None]:
        """The cause of another running statistic, from what the step has added to it."""
        pair = next(pair for pair in runs.pairing.pairs if str(pair.port) == name)
        momentum = pair.match[0].layer.settings.get("momentum")
        ours, theirs = (trace.quantities[name].shadow for trace in traces)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return None, None
        if pair.role == "running_var" and isinstance(momentum, float):
            kept = (1 - momentum) * pair.of_reference(runs.weights[0]).astype(np.float64)
            factor = factor_between(theirs - kept, ours - kept) or math.nan
            count = 1 / (1 - min(factor, 1 / factor))
            if math.isfinite(count) and abs(count - round(count)) < 1e-2:
                return f"in the {NAMES[factor < 1]}, running variance divides by n, not n-1", "biased_running_variance"
        cause = simple_cause(theirs, ours, NAMES)
        return (cause.text, cause.key) if cause else (None, None)

    def joined(self, maths: list[Finding], runs: Runs, found: list[Mismatch], traces: Traces) -> list[Finding]:
        """A difference of the maths that enters at a wrong kernel is that kernel's."""
        findings = list(maths)
        for side, defect, entry in self._own():
            own, finding = self._sides[side], defect.finding.model_copy(deep=True)
            if entry and entry.id in self._excused:
                continue
            nodes = {finding.node, *finding.other_nodes}
            if not side:
                nodes = {
                    node_name(theirs.layer.path)
                    for ours, theirs in runs.pairing.matches
                    if node_name(ours.layer.path) in nodes
                } | nodes
            # It shows again once that layer's own slip is mended.
            set_otherwise = {each.node for each in findings if (each.phase, each.variant) == ("state", "settings")}
            if entry and finding.phase == "state" and nodes <= set_otherwise:
                continue
            same = [
                each
                for each in findings
                if each.check == "maths"
                and each.variant != "settings"
                and each.phase == finding.phase
                and each.node in nodes
            ]
            same = [
                each
                for each in same
                if finding.phase != "state" or "running_mean" not in each.tensor or "mean" in finding.message
            ]
            is_rounding = defect.size <= _ROUNDINGS * FLOATS[traces[side].dtype].unit
            reaches = any(not each.is_slight and (each.kind != "output" or not own.loss) for each in found)
            if entry and not same and (is_rounding or not (own.model.has_shadow or reaches)):
                self._remark(defect, f"The recorded difference {entry.id} does not change these results")
                continue
            findings = [each for each in findings if all(each is not other for other in same)]
            finding.step, finding.steps = runs.step, 1
            reword_for_a_call(finding)
            finding.cause = finding.cause and f"in the {own.name}, {finding.cause}"
            finding.message = f"A kernel of the {own.name} is wrong. {finding.message}"
            finding.message += sizes(traces[0], found) if reaches and finding.phase != "state" else ""
            finding.source, finding.other_source = (finding.source, None) if side else (None, finding.source)
            findings.append(own.record.label(finding, entry, own.model) if entry else finding)
        return findings
