"""Puts a script together: the adapter's lines for each stage, between a heading and a check."""

import re
import textwrap
from collections.abc import Iterator

import numpy as np

from harness.adapter import Adapter, Case, Job, Reading, Scene, UnsupportedError, numbers
from harness.adapter.driver import CaseStep, FrameworkError, adapter_for
from harness.adapter.registry import load_adapter
from harness.case.flat import MOST_LITERALS
from harness.case.sources import Fixed
from harness.case.training import Stage
from harness.graph.nodes import needed_for, weights_of
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOATS, widened
from harness.ops.sparse import dense
from harness.shrink.moves import Witness
from harness.shrink.reference import own_steps
from harness.support.labels import split_label

from .answers import Answer, answer, readings, with_drift, with_rounding

WRONG = "WRONG"
"""The last line that a script prints while a difference is there."""

_SUBJECTS = {
    "value": "the output",
    "has_dtype": "whether the output has the right dtype",
    "gradient": "the gradient",
    "is_sparse": "whether the gradient is sparse",
    "start": "the value that the model starts from",
    "weight": "the buffer after the forward pass",
    "change": "the change that the update makes",
    "state": "the optimizer's state",
}
_WIDTH = 110


def scripts(witness: Witness) -> Iterator[str]:
    """Scripts that may show the finding, the most direct first. Raises `UnsupportedError` if there is none."""
    case, finding, refusals = witness.case, witness.finding, []
    if finding.check in ("expect", "comparison", "twin"):
        raise UnsupportedError("the finding is a miss of `expect`, or of a comparison with another run")
    # What is close to rounding in float32 stands out in float64.
    forms = [case, case.in_float64()] if FLOATS[case.dtype].wider and finding.check != "fault" else [case]
    wanted = [None] if finding.check == "fault" else list(readings(case, finding))
    for form in forms:
        for reading in wanted:
            try:
                yield _Writer(witness, form).script(reading)
            except UnsupportedError as refusal:
                refusals.append(refusal)
    if len(refusals) == len(forms) * len(wanted):
        raise refusals[0]


class _Writer:
    def __init__(self, witness: Witness, case: Case) -> None:
        self._case, self._finding, self._result = case, witness.finding, witness.result
        self._witness = witness
        self._adapter: Adapter = load_adapter(split_label(witness.result.adapter)[0])
        self._stages = _leading_to(case, case.stage_at(witness.finding.step))
        if any(stage.places > 1 for stage in self._stages):
            raise UnsupportedError("it trains on several places")
        if (count := _numbers_needed(case, witness.finding.step + 1)) > MOST_LITERALS:
            raise UnsupportedError(f"it would hold {count:,} numbers, and the limit is {MOST_LITERALS:,}")
        try:
            case_steps = list(own_steps(case, witness.finding.step))
        except FrameworkError as error:
            raise UnsupportedError(f"the project's own engine cannot run the case: {error.__cause__}") from None
        self._case_steps = [each for each in case_steps if each.stage.name in (stage.name for stage in self._stages)]

    def script(self, reading: Reading | None) -> str:
        body = [self._stage(stage, reading) for stage in self._stages]
        modules = ["sys"] * (reading is not None) + ["tempfile"] * any(stage.save for stage in self._stages)
        opening = [
            *(f"import {name}" for name in modules),
            "",
            "import numpy as np",
            f"import {self._adapter.framework}",
            "",
        ]
        if "tempfile" in modules:
            opening.append("folder = tempfile.TemporaryDirectory()")
        if reading is None:
            closing = ['print("It ran to the end, as it should.")']
        else:
            right = self._answer(reading)
            closing = [f"# `got` is {_SUBJECTS[reading.kind]}.", *self._check(reading, right)]
        text = "\n".join([*self._heading(), *opening, "\n\n".join(body), "", *closing]) + "\n"
        return re.sub(r"\n{4,}", "\n\n\n", text)

    def _answer(self, reading: Reading) -> Answer:
        right = answer(self._case, self._adapter, self._result.device, self._case_steps, reading)
        is_updated = reading.follows_update or any(each.update for each in self._case_steps[:-1])
        if not (self._case.half_dtypes and is_updated):
            return right
        if any(map(_is_skipped, self._case_steps)):
            return with_rounding(right, self._case, len(self._case_steps))
        return with_drift(right, _Writer(self._witness, self._case.in_float64())._answer(reading))

    def _stage(self, stage: Stage, reading: Reading | None) -> str:
        is_last = stage is self._stages[-1]
        weights = self._case.initial_weights()
        if stage.load:
            weights = _not_yet_loaded(self._case, stage, weights)
        job = Job(self._case.on(self._result.device), stage, self._result.device, weights, recorded=False)
        steps = [(each.step, each.feeds[0]) for each in self._case_steps if each.stage.name == stage.name]
        saves = stage.save is not None and (not is_last or (reading is None and self._finding.phase == "state"))
        return adapter_for(self._adapter, stage).script(Scene(job, steps, reading if is_last else None, saves))

    def _heading(self) -> list[str]:
        """As comments, which no text can break out of once its line ends are gone."""
        finding, result = self._finding, self._result
        what = finding.fault_text if finding.check == "fault" else finding.cause or "the result is wrong"
        where = f"{self._adapter.framework} {result.framework_version} ({result.adapter}, {result.device})"
        subject = f"{finding.op}, {finding.phase}" if finding.op else finding.phase
        said = "".join(char if char.isprintable() else " " for char in f"{where}: {subject}: {what.rstrip('.')}.")
        lines = ["Written by parity-harness. It exits with 0 once this is mended.", *textwrap.wrap(said, _WIDTH)]
        # Python reads an encoding out of the first two lines, so those are ours.
        return ["#!/usr/bin/env python3", *(f"# {line}" for line in lines)]

    def _check(self, reading: Reading, right: Answer) -> Iterator[str]:
        if right.value is None:
            yield from ("right = None", "agrees = got is None")
        else:
            yield f"right = np.array({numbers(self._shortened(right.value))})  # By the op's definition, in float64."
            allowance = _allowance_text(right.value, right.allowance, 1.2 if self._case.half_dtypes else 10)
            yield f"allowance = {allowance}  # What rounding can explain."
            yield "agrees = got is not None and got.shape == right.shape"
            if self._finding.variant == "dtype" and "bfloat16" not in self._case.half_dtypes:
                yield f'agrees = agrees and got.dtype == "{self._case.specs[reading.path].dtype}"'
            yield "agrees = agrees and np.allclose(got, right, rtol=0, atol=allowance, equal_nan=True)"
        yield 'print("got:  ", None if got is None else got.tolist())'
        yield f'print("right:", right{"" if right.value is None else ".tolist()"})'
        yield from (f'print("OK" if agrees else "{WRONG}")', "sys.exit(0 if agrees else 1)")

    def _shortened(self, value: HostArray) -> HostArray:
        """Nine digits are well within any allowance in float32."""
        if value.dtype.kind != "f" or any(spec.dtype == "float64" for spec in self._case.specs.values()):
            return value
        return np.char.mod("%.9g", value).astype(float)


def _is_skipped(case_step: CaseStep) -> bool:
    grads = (dense(grad) for grad in case_step.record.gradients.values() if grad is not None)
    return case_step.record.loss_scale is not None and not all(np.isfinite(widened(grad)).all() for grad in grads)


def _allowance_text(value: HostArray, each: HostArray | float, spread: float) -> str:
    """One number, unless the largest is more than `spread` times the smallest."""
    allowance = np.where(np.isfinite(value), np.nan_to_num(each, nan=np.inf, posinf=np.inf), 0)
    allowance = np.minimum(allowance, FLOAT32.largest)
    if allowance.max() <= spread * allowance.min():
        allowance = allowance.max()
    # Up by a twentieth, so that two digits are never less.
    return numbers(np.char.mod("%.2g", allowance * 1.05).astype(float))


def _numbers_needed(case: Case, steps: int) -> int:
    count = sum(case.specs[path].size for path in case.weights)
    for name, given in case.inputs.items():
        source = None if given.carry else given.source
        if source and source.scale == 0:
            continue  # Equal values are written as one.
        count += source.values.size if isinstance(source, Fixed) else case.specs[name].size * steps
    return count


def _leading_to(case: Case, last: Stage) -> list[Stage]:
    """The stages whose saves lead to this one. Others build their own model and change nothing for it."""
    stages = [last]
    while load := stages[0].load:
        stages.insert(0, next(stage for stage in case.stages if stage.name == load.stage))
    return stages


def _not_yet_loaded(case: Case, stage: Stage, weights: dict[str, HostArray]) -> dict[str, HostArray]:
    """As in a run, other values than the saved ones, so that a load that does nothing is seen."""
    assert stage.load
    output = stage.load.save.output
    loaded = weights_of(needed_for(case.model, [output])) if output else weights
    return weights | {path: np.abs(weights[path]) + 1 for path in loaded}
