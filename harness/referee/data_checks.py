"""The checks that a step began with the right weights and the right batch."""

from collections.abc import Iterator

import numpy as np

from harness.graph import RecordedStep, Start
from harness.ops.dtypes import widened

from .checks import Check, dtype_problem
from .hypotheses import Cause, Distortion


def starting_weights(step: RecordedStep) -> Iterator[Check]:
    if step.start:
        yield from (_weight(step, step.start, path) for path in step.start.weights if path in step.before)


def _weight(step: RecordedStep, start: Start, path: str) -> Check:
    op = "init" if start.before_loading is None else "load"

    def slips() -> list[Distortion]:
        if (unloaded := start.before_loading) is None:
            return []
        return [Distortion(Cause("not_loaded", "the saved value is not loaded"), op, lambda _: widened(unloaded[path]))]

    got, due, node = widened(step.before[path]), widened(start.weights[path]), path.rpartition(".")[0]
    return Check("state", path, node, op, f"..{op}", got, lambda _: due, slips=slips, subject=f"{path} at the start")


def batches(step: RecordedStep) -> Iterator[Check]:
    for place, trace in enumerate(step.record.places):
        yield from (_input(step, place, name) for name in step.tensors.inputs if name in trace.values)


def _input(step: RecordedStep, place: int, name: str) -> Check:
    got, due = step.record.places[place].values[name], step.feeds[place].inputs[name]

    def slips() -> list[Distortion]:
        if not any(np.array_equal(feed.inputs[name], got) for feed in step.other_feeds()):
            return []
        return [Distortion(Cause("other_batch", "the batch is that of another step or place"), "input", lambda _: got)]

    problem = dtype_problem(got, due.dtype.name)
    got, due = widened(got), widened(due)
    subject = f"{name} on place {place}" if place else None
    return Check(
        "forward", name, name, "input", "..data", got, lambda _: due, slips=slips, problem=problem, subject=subject
    )
