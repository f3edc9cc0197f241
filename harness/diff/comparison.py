"""Takes two recordings step by step, up to the first thing that differs, and gives the result."""

import itertools
import math

from harness.results import Count, Finding, Input, Phase, Reference, Remark, Result, WeightPair
from parity_recorder.dtypes import UNITS

from .buffers import buffer_finding
from .gradients import gradient_finding, is_spoiled, unclipped
from .loop import loss_factor
from .precision import lost_precision_finding
from .recording import Ending, Recording
from .rounding import SINGLE, Rounding
from .settings import settings_finding
from .start import Start, offer_roundings, start_finding, unpaired_finding
from .state import offer_restart, state_finding
from .step import SIDES, Side, Step
from .updates import between_steps_finding, update_finding
from .weights import held_by


class RecordingComparison:
    def __init__(
        self, recordings: tuple[Recording, Recording], start: Start, steps: int, is_given: bool = False
    ) -> None:
        """`is_given` says that the other run was handed the reference's weights."""
        self._recordings, self._start, self._steps, self._is_given = recordings, start, steps, is_given
        self._rounding = Rounding()
        self._remarks: dict[str, Remark] = {}
        self._losses: tuple[dict[int, float], dict[int, float]] = {}, {}
        self._counts = dict.fromkeys(("backward", "update"), 0)
        self._unjudged: dict[str, None] = {}
        self._numbers = [self._numbered(side) for side in (0, 1)]
        self._first = next(iter(self._numbers[0] or self._numbers[1]), 0)
        self._agreed: list[int] = []
        self._last: Step | None = None

    def _numbered(self, side: int) -> list[int]:
        """The step of each meeting that is compared, as the run that did not resume counts."""
        first = 0
        for recording, offset in zip(self._recordings, self._start.offsets, strict=True):
            first += recording.summary.steps[offset - 1] + 1 if offset else 0
        steps = self._recordings[side].summary.steps[self._start.offsets[side] :]
        return [first + each - steps[0] for each in steps if each - steps[0] < self._steps]

    def result(self, name: str) -> Result:
        other = self._recordings[1].summary
        finding = self._first_difference()
        result = Result(case=name, adapter=other.framework or "python", device="cpu", status="pass")
        result.framework_version = other.version or None
        result.findings = [finding] if finding else []
        self._describe(result, finding)
        if fault := self._fault():
            side, ending = fault
            result.findings.append(ending)
            result.status, result.stderr = side.status, side.output
        elif finding := finding or self._fewer_steps():
            result.status, result.findings = "fail", [finding]
        elif unjudged := self._why_unjudged():
            result.status, result.unjudged, result.reason = "unjudged", unjudged, " ".join(unjudged)
        if result.findings:
            result.reason = " ".join(each.message for each in result.findings)
        assert result.reference
        result.reference.parts_at = result.findings[0].step if result.findings else None
        return result

    def _first_difference(self) -> Finding | None:
        finding, offsets = None, self._start.offsets
        for index, numbers in enumerate(itertools.zip_longest(*self._numbers)):
            sides = tuple(Side(each, offset + index) for each, offset in zip(self._recordings, offsets, strict=True))
            factors = [1.0, 1.0]
            if None not in numbers and finding is None and not self._unjudged:
                resumed = self._resumed(sides) if index else self._start.resumed
                step = Step(numbers[0], (sides[0], sides[1]), self._start.matches, self._rounding, self._last, resumed)
                if self._last:
                    self._last.previous = None
                self._last, finding = step, self._judge(step)
                factors = self._loss_factors(step, finding is None)
                self._agreed += [step.number] * (finding is None and not self._unjudged)
            for side, number, losses, factor in zip(sides, numbers, self._losses, factors, strict=True):
                if number is not None and side.loss is not None:
                    losses[number] = losses.get(number, 0) + float(side.loss[0]) * factor
        return finding

    def _resumed(self, sides: tuple[Side, ...]) -> int | None:
        """A side that resumes on its way has a new optimizer, where the other has not."""
        are_new = [any(each.loaded is not None for each in side.ranks[0].updates.values()) for side in sides]
        return are_new.index(True) if are_new[0] != are_new[1] else None

    def _judge(self, step: Step) -> Finding | None:
        self._measure(step)
        if self._unjudged:
            return None
        finding = unpaired_finding(step) if step.previous else start_finding(step, self._start, self._is_given)
        if (finding := finding or between_steps_finding(step)) is None and is_spoiled(step):
            self._unjudged[f"From step {step.number} on, the gradients of both sides hold NaN or infinity."] = None
            return None
        finding = finding or gradient_finding(step)
        finding = finding or settings_finding(step) or update_finding(step)
        finding = finding or lost_precision_finding(step) or state_finding(step) or buffer_finding(step, self._remarks)
        if finding is None:
            self._count(step)
        return finding

    def _measure(self, step: Step) -> None:
        rounding, firsts = self._rounding, [side.ranks[0] for side in step.sides]
        rounding.units = UNITS[firsts[0].precision], UNITS[firsts[1].precision]
        rounding.has_shadow = firsts[0].has_shadow, firsts[1].has_shadow
        if step.previous is None:
            offer_roundings(step, self._start)
        offer_restart(step)
        for at, side in enumerate(step.sides):
            who = SIDES[at].capitalize()
            if not firsts[at].has_shadow:
                rounding.offer(rounding.units[at], f"{who} has compiled regions, and so no float64 shadow")
            if side.recording.summary.framework == "paddle":
                rounding.offer(SINGLE, "Paddle holds the rate and other settings in float32")
            for gap in (gap for meeting in side.ranks for gap in meeting.gaps):
                rounding.offer(
                    max(UNITS[gap.dtype], rounding.units[at]),
                    f"In {SIDES[at]}, {gap.name} has no float64 shadow",
                    gap.site.source,
                )
            if unread := [name for meeting in side.ranks for name in meeting.unread]:
                self._unjudged[f"{who} has {len(unread)} sharded or complex parameters, which cannot be read."] = None

    def _count(self, step: Step) -> None:
        gradients = [each for each in step.compared(lambda each: each.gradient) if not any(each.ranks)]
        self._counts["backward"] += sum(math.prod(each.match.pieces[0].shape) for each in gradients if each.size(0))
        self._counts["update"] += sum(math.prod(each.match.pieces[0].shape) for each in gradients)
        counts = [side.ranks[0].schedule_steps for side in step.sides]
        if all(counts) and counts[0] != counts[1]:
            message = f"The rates are equal so far, but the schedules advance by {counts[0]} and by {counts[1]} a step."
            self._remarks.setdefault("schedule", Remark(kind="schedule", message=message))
        is_scheduled = all(side.ranks[0].scheduled_at for side in step.sides)
        if counts.count(0) == 1 and is_scheduled and not any(side.index for side in step.sides):
            ahead = SIDES[counts[1] > counts[0]]
            message = f"The rates are equal so far, but {ahead} steps its schedule before its first update."
            self._remarks.setdefault("schedule", Remark(kind="schedule", message=message))
        clips = [any(each.clip for each in side.ranks[0].updates.values()) for side in step.sides]
        if clips[0] != clips[1] and not self._rounding.wrong(step.compared(unclipped)):
            message = f"Only {SIDES[clips[1]]} was seen to clip its gradients, and they did not reach its limit."
            self._remarks.setdefault("clip", Remark(kind="clip", message=message))

    def _loss_factors(self, step: Step, do_agree: bool) -> list[float]:
        """One side may divide its gradients where the other divides its loss."""
        ours, theirs = (side.loss for side in step.sides)
        precision = max(1e-6, 8 * self._rounding.level)
        if (
            ours is None
            or theirs is None
            or not do_agree
            or self._unjudged
            or math.isclose(ours[1], theirs[1], rel_tol=precision)
        ):
            return [1.0, 1.0]
        factors = [loss_factor(step, step.compared(unclipped), side) or 1.0 for side in (0, 1)]
        if math.isclose(ours[1] * factors[0], theirs[1] * factors[1], rel_tol=precision):
            return factors
        message = (
            f"At step {step.number} the losses are {ours[1]:.6g} and {theirs[1]:.6g}, but their gradients are equal."
        )
        self._remarks.setdefault(
            "loss", Remark(kind="loss", message=message, source=step.sides[1].passes[-1].site.source)
        )
        return [1.0, 1.0]

    def _fault(self) -> tuple[Ending, Finding] | None:
        for side in (1, 0):
            summary = self._recordings[side].summary
            if ending := summary.ending:
                step = self._numbers[side][-1] + 1 if self._numbers[side] else self._first
                message = f"step {step}: {SIDES[side]} did not get through it: {ending.what.rstrip('.')}."
                finding = Finding(step=step, node="", op="", phase="forward", tensor="", check="fault", message=message)
                finding.other_source, finding.source = (None, ending.source)[:: 1 if side else -1]
                return ending, finding
        return None

    def _fewer_steps(self) -> Finding | None:
        counts = [len(numbers) for numbers in self._numbers]
        side = int(counts[1] < counts[0])
        if counts[0] == counts[1] or self._recordings[side].summary.is_cut:
            return None
        made = [len(set(numbers)) for numbers in self._numbers]
        step = self._numbers[1 - side][counts[side]]
        cause = f"{SIDES[side]} takes fewer steps"
        message = (
            f"step {step}: {cause}: it ends after {made[side]}, and {SIDES[1 - side]} makes at least {made[1 - side]}."
        )
        return Finding(
            step=step,
            node="",
            op="steps",
            phase="update",
            tensor="",
            check="comparison",
            variant="fewer_steps",
            cause=cause,
            message=message,
        )

    def _why_unjudged(self) -> list[str]:
        if self._unjudged:
            return list(self._unjudged)
        if not self._agreed and any(self._start.offsets):
            side = int(self._start.offsets[1] > 0)
            return [f"Nothing was compared: {SIDES[1 - side]} resumes where the recording of {SIDES[side]} ends."]
        if not self._agreed:
            return ["Nothing was compared: no optimizer of PyTorch or Paddle made a step in either."]
        return ["Every gradient was zero or missing on both sides."] * (not self._counts["backward"])

    def _describe(self, result: Result, finding: Finding | None) -> None:
        summaries = [each.summary for each in self._recordings]
        losses = [[by_step[number] for number in sorted(by_step)] for by_step in self._losses]
        result.losses, result.worst_ratio = losses[1], self._rounding.worst_ratio if self._agreed else None
        name = summaries[0].command
        name = name if self._recordings[0].name == name else f"{self._recordings[0].name} ({name})"
        result.reference = Reference(name=name, losses=losses[0], first_step=self._first, pairing=self._pairing())
        counts: dict[Phase, int] = {"backward": self._counts["backward"], "update": self._counts["update"]}
        result.counts = {phase: Count(judged=count) for phase, count in counts.items() if count}
        if excuse := self._rounding.taken:
            message = (
                f"{excuse.reason}. So the two were held to a rounding of {excuse.level:.1g}, and not to float64's."
            )
            self._remarks["rounding"] = Remark(
                kind="rounding", message=message, size=excuse.level, source=excuse.source
            )
        result.remarks = list(self._remarks.values())
        if (step := self._last) is None:
            return
        result.device = step.sides[1].ranks[0].device
        inputs = (given for each in step.sides[1].passes[:1] for given in each.inputs)
        result.inputs = [
            Input(name=each.name, description=f"{each.dtype} {list(each.values.shape)}") for each in inputs
        ]
        result.scope = {"Steps": self._steps_text(finding)}
        if finding is None:
            result.scope["Not checked"] = "each kernel, which `parity audit` judges, and what no step reads"
        result.scope |= {
            heading: _setting(side)
            for heading, side in zip(("Setting of the reference", "Setting of the other run"), step.sides, strict=True)
        }
        if skipped := len(summaries[1].skipped) if summaries[0].skipped == summaries[1].skipped else 0:
            result.scope["Left out on both sides"] = f"{skipped} that a loss scaler skipped"
        given = ["starting weights"] * self._is_given + ["batches"] * any(
            it.is_given for each in step.sides[1].passes for it in each.inputs
        )
        if given:
            result.scope["Taken from the reference"] = " and ".join(given)

    @property
    def is_short(self) -> bool:
        """Whether fewer steps were compared than were wanted, since a recording was stopped before them."""
        counts = [len(set(numbers)) for numbers in self._numbers]
        side = int(counts[1] < counts[0])
        return counts[side] < self._steps and self._recordings[side].summary.is_cut

    def _steps_text(self, finding: Finding | None) -> str:
        count = len(set(self._agreed) - {finding.step if finding else None})
        text = f"{count} agree" + f", from step {self._first} on" * bool(self._first)
        return text + ", and the recording has no more" * (finding is None and self.is_short)

    def _pairing(self) -> list[WeightPair]:
        matches = self._start.matches
        pairs = [
            WeightPair(reference=str(each.pieces[0]), name=str(each.pieces[1]), conversion=each.conversion)
            for each in matches
        ]
        for side, recording in enumerate(self._recordings):
            known = {match.name(side) for match in matches}
            alone = (
                name
                for name, (held, _) in held_by(recording.summary.models).items()
                if name not in known and not held.is_buffer
            )
            pairs += [WeightPair(reference=None if side else name, name=name if side else None) for name in alone]
        return pairs


def _setting(side: Side) -> str:
    summary, first = side.recording.summary, side.ranks[0]
    parts = [f"{summary.framework} {summary.version}", f"{first.precision} on {first.device}"]
    parts += [f"{first.ranks} ranks"] * (first.ranks > 1) + [f"{len(first.passes)} backward passes a step"] * (
        len(first.passes) > 1
    )
    return ", ".join(parts)
