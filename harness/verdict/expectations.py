"""Holds a case's first step against its `expect`."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from harness import results
from harness.adapter import Case, Record, Trace
from harness.adapter.driver import CaseStep
from harness.errors import InputError
from harness.graph.nodes import all_nodes
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOATS, widened
from harness.ops.sparse import dense
from harness.referee.bounded.array import value_of
from harness.referee.hypotheses import TRUTH, Hypothesis, Maths
from harness.referee.measure import Measure
from harness.referee.pass_checks import PassChecks
from harness.referee.sentences import place_text
from harness.referee.update_checks import OptimizerHistory, UpdateChecks
from harness.results import Finding, Phase

RTOL, ATOL = 1e-4, 1e-6
"""A case in half precision gets one ulp of it more."""


def locate(case: Case, path: str) -> tuple[str, str, Phase]:
    """The node, op and phase that a tensor belongs to."""
    base = path.removesuffix(".grad")
    phase: Phase = "forward" if base == path else "backward"
    for node in all_nodes(case.model):
        if base in node.weights.values():
            return (
                node.name,
                node.op.name,
                phase if base != path else "state" if case.weights[base].is_buffer else "update",
            )
        if base == node.name:
            return base, node.op.name, phase
    return base, "input" if base in case.inputs else "cond", phase


def within(got: Array, expected: Array, rtol: float, atol: float) -> Measure:
    """A plain comparison under a stated tolerance."""
    if got is None or expected is None:
        return Measure(0.0) if got is expected else Measure(np.inf, "is missing on one side")
    if got.shape != expected.shape:
        return Measure(np.inf, f"has the shape {list(got.shape)}, expected {list(expected.shape)}")
    got, expected = widened(got), widened(expected)
    with np.errstate(all="ignore"):
        same = (got == expected) | ((got != got) & (expected != expected))
        error = np.where(
            same,
            0.0,
            np.nan_to_num(np.abs(np.subtract(got, expected, dtype=float)), nan=np.inf, posinf=np.inf),
        )
        allowance = np.nan_to_num(atol + rtol * np.abs(expected.astype(float)), nan=0.0, posinf=0.0)
        ratio = float(np.where(same, 0.0, error / allowance).max())
    return Measure(ratio, None, got, expected, error, allowance)


def difference_text(path: str, measure: Measure) -> str:
    if measure.problem:
        return f"{path} {measure.problem}"
    with np.errstate(all="ignore"):
        worst = measure.worst()[0]
    index = f" at {worst.index}" if measure.error.size > 1 else ""
    allowance = f"allowance {worst.allowance:.2g}" if worst.allowance else "must be exact"
    return f"{path}{index} is {worst.value:.9g}, expected {worst.expected:.9g} ({allowance})"


def mismatch(
    case: Case, step: int, stage: str | None, path: str, measure: Measure, check: results.Check, why: str
) -> Finding:
    node, op, phase = locate(case, path)
    with np.errstate(all="ignore"):
        worst = measure.worst()
    return Finding(
        step=step,
        stage=stage,
        node=node,
        op=op,
        phase=phase,
        tensor=path,
        check=check,
        ratio=measure.ratio,
        worst=worst,
        message=f"{place_text(step, stage, node, op, phase)}: {difference_text(path, measure)}. {why}",
    )


@dataclasses.dataclass(frozen=True)
class Miss:
    finding: Finding
    maths_agree: bool
    """Whether the referee, on its own from the case's weights and batch, meets the expectation."""


def unseen(case: Case, case_step: CaseStep) -> list[str]:
    """The expected tensors that this run does not show."""
    trace = case_step.record.places[0]
    shown = {
        *trace.values,
        *case_step.after,
        *(f"{path}.grad" for path in (*trace.gradients, *case_step.record.gradients)),
    }
    return [path for path in case.expect if path not in shown]


def misses(case: Case, case_step: CaseStep, maths: Callable[[Hypothesis], Maths]) -> Iterator[Miss]:
    """A tensor that the mode hides is held against the referee's value, which at least tests the expectation."""
    hidden = unseen(case, case_step)
    rtol = RTOL + 2 * max((FLOATS[name].unit for name in case.half_dtypes), default=0)
    for path, expected in case.expect.items():
        if path not in hidden and (measure := within(dense(case_step.tensor(path)), expected, rtol, ATOL)).passes:
            continue
        with np.errstate(all="ignore"):
            due = _by_the_maths(case, case_step, maths, path)
        if due is None and path in hidden:
            raise InputError(f"expect: {path} can never be evaluated: the first step does not compute it")
        by_maths = within(due, expected, rtol, ATOL)
        if path not in hidden:
            doubt = "." if by_maths.passes else ", but the referee does not get it either: check `expect`."
            why = f"The case expects that value{doubt}"
        elif by_maths.passes:
            continue
        else:
            measure, why = by_maths, "This mode hides the tensor, so that value is the referee's: check `expect`."
        yield Miss(mismatch(case, case_step.index, case_step.stage.name, path, measure, "expect", why), by_maths.passes)


def _by_the_maths(case: Case, case_step: CaseStep, maths: Callable[[Hypothesis], Maths], path: str) -> Array:
    blank = Record([Trace() for _ in case_step.feeds], dict.fromkeys(case_step.stage.parameters))
    unrecorded = dataclasses.replace(
        case_step, record=blank, before=case_step.start.weights if case_step.start else case_step.before
    )
    passes = PassChecks(unrecorded, maths, {}, False)
    replay, base = passes.replay(0, TRUTH), path.removesuffix(".grad")
    if base not in (*case.weights, *case.inputs, *replay.nodes) or (base != path and base not in replay.needing):
        return None
    if base not in case.weights:
        if base != path:
            return value_of(replay.gradient(base))
        return value_of(replay.output(path)) if path in replay.nodes else case_step.feeds[0].inputs.get(path)
    if case.weights[base].is_buffer:
        return value_of(replay.buffer(base))
    blank.gradients = {check.tensor.removesuffix(".grad"): value_of(check.expect(TRUTH)) for check in passes.backward()}
    if base != path:
        return blank.gradients[base]
    return unrecorded.before[path] - UpdateChecks(unrecorded, maths, OptimizerHistory()).updated(path, TRUTH)[0].value
