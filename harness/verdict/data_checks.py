"""The checks that a step began with the right weights and the right batch."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from harness.adapter import Case
from harness.adapter.driver import Moment
from harness.case.feeds import Feeds
from harness.ops.arrays import Array

from .checks import Check
from .hypotheses import Cause, Distortion

_NEARBY_BATCHES = 8


def starting_weights(case: Case, moment: Moment) -> Iterator[Check]:
    for path, due in (moment.due or {}).items():
        if path in moment.before:
            yield _weight(case, moment, path, due)


def _weight(case: Case, moment: Moment, path: str, due: Array) -> Check:
    op = "load" if moment.stage.load else "init"

    def slips() -> list[Distortion]:
        unloaded = np.abs(case.initial_weights()[path]) + 1
        return [Distortion(Cause("not_loaded", "the saved value is not loaded"), op, lambda _: unloaded)]

    got, node = moment.before[path], path.rpartition(".")[0]
    return Check("state", path, node, op, f"..{op}", got, lambda _: due, slips=slips, subject=f"{path} at the start")


def batches(case: Case, moment: Moment) -> Iterator[Check]:
    for place, trace in enumerate(moment.record.places):
        for name in case.inputs:
            if name in trace.values:
                yield _input(case, moment, place, name)


def _input(case: Case, moment: Moment, place: int, name: str) -> Check:
    got, due = moment.record.places[place].values[name], moment.feeds[place].inputs[name]

    def slips() -> list[Distortion]:
        step, feeds = moment.step, Feeds(case, moment.stage)
        nearby = range(max(step.batch - _NEARBY_BATCHES, 0), step.batch + _NEARBY_BATCHES + 1)
        for batch in dict.fromkeys([*nearby, 0]):
            for other in range(moment.stage.places):
                drawn = feeds.at(dataclasses.replace(step, batch=batch), other).inputs[name]
                if np.array_equal(drawn, got):
                    cause = Cause("other_batch", "the batch is that of another step or place")
                    return [Distortion(cause, "input", lambda _: got)]
        return []

    problem = None if got.dtype == due.dtype else f"is {got.dtype}, expected {due.dtype}"
    subject = f"{name} on place {place}" if place else None
    return Check(
        "forward",
        name,
        name,
        "input",
        "..data",
        got,
        lambda _: due,
        slips=slips,
        problem=problem,
        subject=subject,
    )
