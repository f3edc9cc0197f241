"""What a script should read to show a finding, and the right value of that."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.adapter import Adapter, Case, Reading, Trace, UnsupportedError
from harness.adapter.driver import CaseStep, Driver
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS, widened
from harness.ops.scaling import LossScaling
from harness.referee import Audit
from harness.referee.hypotheses import TRUTH
from harness.referee.measure import SAFETY, allowance_of
from harness.results import Finding


@dataclass(frozen=True)
class Answer:
    value: HostArray | None
    """None if there should be no gradient."""
    allowance: HostArray | float = 0


def readings(case: Case, finding: Finding) -> Iterator[Reading]:
    """The tensor of the finding. Then, for a mode that cannot show it, the update that it spoils."""
    path = finding.tensor.removesuffix(".grad")
    if finding.op in ("input", "loader"):
        raise UnsupportedError("the finding is about a data loader")
    if finding.op == LossScaling.name:
        raise UnsupportedError("the finding is about the loss scale")
    if finding.phase == "forward":
        yield Reading("has_dtype" if finding.variant == "dtype" and "bfloat16" in case.half_dtypes else "value", path)
    elif finding.phase == "state":
        yield Reading("start" if finding.op in ("init", "load") else "weight", path)
    elif finding.phase == "backward":
        yield Reading("is_sparse" if finding.variant == "dense_gradient" else "gradient", path)
    elif path not in case.weights:
        path, _, state = path.rpartition(".")
        yield Reading("state", path, state)
    spoiled = [path, *(tensor.removesuffix(".grad") for tensor in finding.also), *case.stages[0].parameters]
    if finding.phase in ("backward", "update") and case.optimizers:
        yield Reading("change", next(each for each in spoiled if each in case.weights))


def with_drift(half: Answer, wide: Answer) -> Answer:
    """For a reading that follows an update in half precision, from the same reading in float64.

    The referee starts from the gradients of our own run, and another right run has other roundings in them.
    """
    if half.value is None or wide.value is None or half.value.dtype.kind != "f":
        return half
    return Answer(half.value, half.allowance + SAFETY * np.nanmax(np.abs(half.value - wide.value), initial=0))


def with_rounding(half: Answer, case: Case, steps: int) -> Answer:
    """In place of `with_drift` after a skipped update, which float64 would make: a rounding for each step."""
    if half.value is None or half.value.dtype.kind != "f":
        return half
    unit = max(FLOATS[dtype].unit for dtype in case.half_dtypes)
    return Answer(half.value, half.allowance + SAFETY * steps * unit * np.nanmax(np.abs(half.value), initial=0))


def answer(case: Case, adapter: Adapter, device: str, case_steps: Sequence[CaseStep], reading: Reading) -> Answer:
    """By the referee, at the last of these steps.

    A script shows nothing on the way, so the allowance is that of the whole pass as one stretch, once for each step.
    """
    last, path = case_steps[-1], reading.path
    if reading.kind in ("is_sparse", "has_dtype"):
        return Answer(np.array(True))
    if reading.kind == "start":
        start = last.before[path]
        return Answer(widened(start), len(case_steps) * widened(np.spacing(np.abs(start))))
    audit = Audit(Driver(case, adapter, device).conditions)
    for case_step in case_steps[:-1]:
        audit.step(case_step, judged=False)
    (trace,), bare = last.record.places, Trace()
    if reading.kind == "value" and path in trace.values:
        bare.values[path] = trace.values[path]
    elif reading.kind == "gradient" and path not in case.weights:
        bare.gradients[path] = trace.gradients.get(path)
    record = dataclasses.replace(last.record, places=[bare], clipped={})
    wanted = {
        "value": ("forward", path),
        "weight": ("state", path),
        "gradient": ("backward", f"{path}.grad"),
        "change": ("update", path),
        "state": ("update", f"{path}.{reading.state}"),
    }[reading.kind]
    with np.errstate(all="ignore"):
        checks = audit.checks(
            dataclasses.replace(last, record=record, start=last.start and dataclasses.replace(last.start, weights={}))
        )
        check = next((check for check in checks if (check.phase, check.tensor) == wanted), None)
        if check is None:
            raise UnsupportedError("the referee has no value for that tensor")
        if reading.kind == "change" and check.slack is None:
            return Answer(np.zeros(case.specs[path].shape))
        own = check.got
        if case.half_dtypes and own is not None:
            # The referee spares itself the full allowance where a run is nearly exact, as ours may be by chance.
            check = dataclasses.replace(check, got=np.full(np.shape(own), np.inf))
        if (expected := check.expected(TRUTH)) is None:
            return Answer(None)
        value = np.asarray(getattr(expected, "value", expected))
        if case.half_dtypes and own is not None and np.any(np.isfinite(value) & ~np.isfinite(widened(own))):
            raise UnsupportedError("a right run overflows too, in half precision")
        allowance = allowance_of(expected, value)
        if check.storage and check.storage.is_half:
            # The referee's allowance is for the value before it is stored.
            rounding = check.storage.half_ulp(np.abs(value) + allowance) if check.slack is None else check.slack
            allowance = allowance + rounding
        return Answer(value, len(case_steps) * allowance)
