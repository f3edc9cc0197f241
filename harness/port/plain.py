"""Check the code that users really run, in float32 and compiled, against the form that was compared."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from harness.ops.arrays import HostArray
from harness.results import Finding, Phase

from .causes import simple_cause
from .measure import UNIT, distance, magnitude, ratio
from .passes import INPUT, LOSS, OUTPUT, Batch, Call, Pass, Point, Side, Trace
from .replay import Replay, Wiring
from .search import Outcome, Search
from .tape import Tape
from .wording import listed, node_name

_PRECISION_RATIO = 256.0
"""Two correct float32 kernels differ in accuracy by less than this, and half precision by more."""
_LUCK = 4.0
"""Jitter adds rounding of its own, so it counts only where it moves a result this many times further."""
_FUSION_RATIO = 4.0
"""Room for a compiler's own order of summation."""
_OWN_DROPOUT = ("dropout", "multi", "lstm", "gru", "rnn")


def _finding(step: int, phase: Phase, node: str, tensor: str, message: str, cause: str | None) -> Finding:
    return Finding(
        step=step,
        node=node,
        op="model",
        phase=phase,
        tensor=tensor,
        message=message,
        cause=cause,
        check="plain",
    )


def _raised(step: int, subject: str, trace: Trace) -> Finding:
    phase: Phase = "backward" if trace.finished_forward else "forward"
    return _finding(step, phase, "model", "output", f"{subject} raises", f"{type(trace.error).__name__}: {trace.error}")


class _Jittered(Pass):
    """Moves the input by about one unit in the last place, and rounds some of each layer's results the other way."""

    def watches(self, call: Call, is_output: bool) -> bool:
        return is_output and bool(call.layer.weights)

    def see(self, call: Call, point: Point, value: HostArray) -> HostArray | None:
        if value.dtype.kind != "f" or point.path == LOSS:
            return None
        size = 2 * UNIT if point.path == INPUT else UNIT / 2
        return np.asarray(value * (1 + size * np.random.default_rng(call.number).standard_normal(value.shape)))


def float32_findings(search: Search, outcome: Outcome, narrow: tuple[Side, Side]) -> Iterator[Finding]:
    """The port's float32 outputs should be about as near to the float64 ones as the reference's are."""
    tape = search.tape
    ours = Pass(narrow[0]).run(tape.weights, tape.batch, backward=False)
    theirs = Pass(narrow[1]).run(search.weights, search.batch, backward=False)
    if not ours.finished_forward:
        return
    if not theirs.finished_forward:
        yield _raised(0, "In float32, the port", theirs)
        return
    # On inputs such as a constant batch the reference may be exact by luck, so it also runs jittered.
    runs = [ours, _Jittered(narrow[0]).run(tape.weights, tape.batch, backward=False)]
    outputs = [list(run.outputs.values()) for run in runs if run.finished_forward]
    for position, (label, value) in enumerate(theirs.outputs.items()):
        point = Point(OUTPUT, position=search.wiring.outputs.get(position, -1))
        seen = outcome.replay.observations.get(point)
        if seen is None or seen.layout is None or value.dtype.kind != "f":
            continue
        expected = tape.value(point)
        gap, *jittered = (max(UNIT * magnitude(expected), distance(run[point.position], expected)) for run in outputs)
        gap = next((other for other in jittered if other > _LUCK * gap), gap)
        excess = ratio(distance(value, seen.layout.apply(expected)), gap)
        if excess > _PRECISION_RATIO:
            message = f"In float32, the port's output is {excess:.3g} times further from float64 than the reference's"
            node, place = _least_precise(search, narrow[1])
            yield _finding(0, "forward", node, f"output{label}", message, f"the port loses precision{place}")


def _least_precise(search: Search, port: Side) -> tuple[str, str]:
    """The layer at which the port, in float32 and from the reference's inputs, is furthest off; and that in words."""
    replay = Replay(port, search.tape, search.wiring, lambda seen: True)
    replay.run(search.weights, search.batch, backward=False)
    worst = max(replay.differing(False), key=lambda seen: seen.ratio, default=None)
    if worst is None or worst.is_final:
        return "output", ""
    node = node_name(worst.call.layer)
    return node, f" in {node}" if worst.is_inside else f" in the code before {node}"


def compiled_findings(
    step: int, side: Side, weights: Mapping[str, HostArray], batch: Batch, note: Callable[[str], None]
) -> Iterator[Finding]:
    """A compiled model shows no inner tensors, so its results are held against those of its own eager form."""
    outputs = range(len(Pass(side).run(weights, batch, backward=False).outputs))
    tape = Tape(side, weights, batch, (), (), outputs).record()
    tape.measure_nudges()
    replay = Replay(side, tape, Wiring({}, set(), {index: index for index in outputs}, True), lambda seen: True)
    replay.is_observed = False
    by_function = [
        event for event in tape.trace.dropouts if not any(word in event.call.layer.op for word in _OWN_DROPOUT)
    ]
    replay.is_redirected = bool(by_function or tape.trace.draws)
    trace = replay.run(weights, batch)
    subject = f"The {side.name}'s compiled form"
    if trace.error is not None:
        yield _raised(step, subject, trace)
        return
    for seen in replay.differing(False):
        if seen.ratio > _FUSION_RATIO:
            cause = simple_cause(seen.value, tape.values[seen.point])
            message = f"{subject} gives another output than its eager form"
            yield _finding(step, "forward", "output", "output", message, cause)
            return
    yield from _of_weights(step, "state", subject, tape, trace.buffers, tape.trace.buffers)
    if tape.trace.gradients and not trace.gradients and side.model.layers[0].settings.get("training") is False:
        note(
            f"in eval mode the {side.name}'s compiled form has no backward pass, so only its eager form's was compared"
        )
        return
    wrong = list(_of_weights(step, "backward", subject, tape, trace.gradients, tape.trace.gradients))
    yield from wrong
    if not wrong and any(seen.point.path == INPUT and seen.ratio > _FUSION_RATIO for seen in replay.differing(True)):
        message = (
            f"{subject} gives another gradient of the input than its eager form, though those of all weights agree"
        )
        yield _finding(step, "backward", "input", "input.grad", message, None)


def _of_weights(
    step: int,
    phase: Phase,
    subject: str,
    tape: Tape,
    values: Mapping[str, HostArray],
    expected: Mapping[str, HostArray],
) -> Iterator[Finding]:
    """One finding, at the first buffer to differ, or at the gradient that is nearest to the loss."""
    is_gradient = phase == "backward"
    calls = tape.trace.calls[::-1] if is_gradient else tape.trace.calls
    names = dict.fromkeys([*(weight.name for call in calls for weight in call.layer.weights.values()), *expected])
    wrong, right = list[str](), list[str]()
    for name in (name for name in names if name in expected):
        if distance(values.get(name), expected[name]) > _FUSION_RATIO * tape.allowance(name, expected[name]):
            wrong.append(name)
        elif not wrong:
            right.append(name)
    if wrong:
        message = f"{subject} gives another {'gradient' if is_gradient else 'value'} of {wrong[0]} than its eager form"
        if is_gradient:
            message += f", so the fault lies between there and {listed(right[-1:]) or 'the output'}"
        suffix = ".grad" * is_gradient
        finding = _finding(
            step,
            phase,
            wrong[0].rpartition(".")[0] or "model",
            wrong[0] + suffix,
            message,
            simple_cause(values.get(wrong[0]), expected[wrong[0]]),
        )
        finding.also = [name + suffix for name in wrong[1:]]
        yield finding
