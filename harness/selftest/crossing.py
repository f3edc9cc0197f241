"""Crosses faults with exemptions: where a row of the table is in use, a fault anywhere else must still be found."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from harness.adapter import Adapter, Case, Feed, Job, Record, Step, Trainer
from harness.adapter.registry import load_adapter
from harness.fuzz.models import case_of
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from harness.results import Reason, Result
from harness.verdict import judge

Place = Literal["element", "tensor", "run"]
"""Another element of the exempt tensor, another tensor, or that tensor in the run without recording."""
Spoil = Callable[[Job, Record], None]

_FACTORS = (1.001, 0.99, 2.0, -7.0, 100.0)
_OTHER = "other.weight"


@dataclass(frozen=True)
class Scenario:
    """A node `y` on an input `x`, whose first row needs an exemption."""

    op: dict[str, Any]
    first: Sequence[float]
    """What the first row of `x` begins with."""
    tensor: Literal["y", "x.grad"]
    answer: Callable[[HostArray], Sequence[float]] = lambda row: ()
    """From the first row of `x`: what a framework gives at the start of that tensor's first row."""
    only_plain: bool = False
    shape: tuple[int, ...] = (4, 6)
    before: Sequence[dict[str, Any]] = ()
    keys: Callable[[HostArray], dict[str, Any]] = field(default=lambda x: {})


_LONG = 3000
SCENARIOS: dict[Reason, Scenario] = {
    Reason.NAN: Scenario({"op": "tanh"}, [np.nan], "x.grad", lambda row: [3.0]),
    Reason.INFINITY: Scenario({"op": "sub", "inputs": ["x", "scaled"]}, [np.inf], "y", lambda row: [np.inf],
                              before=[{"op": "mul", "name": "scaled", "other": 3.0}]),
    Reason.ZERO_WEIGHT: Scenario({"op": "interpolate", "mode": "linear", "size": 12}, [np.nan], "y",
                                 lambda row: [np.nan] * 4, shape=(4, 1, 6)),
    Reason.OVERFLOW: Scenario({"op": "hardswish"}, [6.4e37], "y", lambda row: [np.inf]),
    Reason.WIDE: Scenario({"op": "layer_norm", "elementwise_affine": False}, [1e7 + each for each in range(6)], "y"),
    Reason.EARLIER_FAULT: Scenario({"op": "sin"}, [0.0], "x.grad", lambda row: [5.0]),
    Reason.HIDDEN: Scenario({"op": "neg"}, [], "x.grad", keys=lambda x: {"expect": {"y": (-x).tolist()}}),
    Reason.KINK: Scenario({"op": "abs"}, [0.0], "x.grad", lambda row: [0.5]),
    Reason.TIE: Scenario({"op": "max", "dim": 1}, [9.0, 9.0], "x.grad", lambda row: [0.0, 1.0]),
    Reason.HIDDEN_CHOICE: Scenario({"op": "abs"}, [0.0], "x.grad", lambda row: [-1.0], only_plain=True,
                                   before=[{"op": "neg"}]),
    Reason.SUM_ORDER: Scenario({"op": "sum", "dim": 1, "keepdim": True}, [0.1] * _LONG, "y",
                               lambda row: [np.cumsum(row)[-1]], shape=(2, _LONG)),
    Reason.LOOSENED: Scenario({"op": "neg"}, [], "x.grad", lambda row: [-1.00001],
                              keys=lambda x: {"loosen": {"x.grad": {"factor": 100, "reason": "a coarse kernel"}}}),
}  # fmt: skip


@dataclass(frozen=True)
class Crossing:
    reason: Reason
    place: Place
    clean: Result
    faulty: Result

    @property
    def is_exempt(self) -> bool:
        """Whether the row was needed without the fault, and sufficed."""
        due = self.reason is Reason.EARLIER_FAULT
        return self.reason in self.clean.total_count.not_judged and len(self.clean.findings) == due

    @property
    def is_found(self) -> bool:
        return len(self.faulty.findings) > len(self.clean.findings)


def crossings(reason: Reason, seed: int) -> Iterator[Crossing]:
    """The faults are in float32 only, so that the float64 rerun cannot make up for an exemption that is too wide."""
    scenario, rng = SCENARIOS[reason], np.random.default_rng([seed, list(Reason).index(reason)])
    x = rng.uniform(0.2, 1.2, scenario.shape).astype(np.float32)
    x[0].flat[: len(scenario.first)] = scenario.first
    case = _case(scenario, x, seed)

    def deviate(job: Job, record: Record) -> None:
        values, key = _holder(record, scenario.tensor)
        if key in values and not (scenario.only_plain and job.recorded):
            answer = scenario.answer(x[0].ravel())
            values[key] = values[key].copy()
            values[key][0].flat[: len(answer)] = answer
        if reason is Reason.HIDDEN:
            record.places[0].values.pop("y", None)
        if not job.recorded:
            # Other kernels round otherwise, and only then is the run without recording audited.
            record.gradients[_OTHER] = np.nextafter(record.gradients[_OTHER], np.float32(np.inf))

    clean = _judged(case, deviate)
    in_plain_run = scenario.only_plain or reason is Reason.EARLIER_FAULT
    for place in get_args(Place):
        tensor = scenario.tensor if place == "element" else f"{_OTHER}.grad"
        only_plain = place == "run" or (place == "element" and in_plain_run)
        fault = _fault(tensor, only_plain, rng.choice(_FACTORS), rng.random())
        yield Crossing(reason, place, clean, _judged(case, deviate, fault))


def all_crossings(seeds: int) -> list[Crossing]:
    return [each for reason, seed in itertools.product(SCENARIOS, range(seeds)) for each in crossings(reason, seed)]


def _case(scenario: Scenario, x: HostArray, seed: int) -> Case:
    """Beside `y` stands a linear layer that has nothing to do with it."""
    is_backward = scenario.tensor == "x.grad"
    inputs = {"x": {"values": x.tolist(), "requires_grad": is_backward}, "z": {"shape": [3, 5], "uniform": [0.5, 1]}}
    model = [
        *scenario.before,
        scenario.op | {"name": "y"},
        *[{"op": "sum", "name": "own"}] * is_backward,
        {"op": "linear", "name": "other", "inputs": ["z"], "out_features": 4},
        {"op": "sum", "name": "rest"},
        *[{"op": "add", "inputs": ["own", "rest"]}] * is_backward,
    ]
    model[0] = {"inputs": ["x"]} | model[0]
    return case_of("crossing", {"seed": seed, "inputs": inputs, "model": model, **scenario.keys(x)})


def _holder(record: Record, tensor: str) -> tuple[dict[str, HostArray], str]:
    trace, key = record.places[0], tensor.removesuffix(".grad")
    return record.gradients if key == _OTHER else trace.values if key == tensor else trace.gradients, key


def _fault(tensor: str, only_plain: bool, factor: float, lot: float) -> Spoil:
    """Scales one element outside the first row, among the larger ones."""

    def spoil(job: Job, record: Record) -> None:
        values, key = _holder(record, tensor)
        if key in values and not (only_plain and job.recorded):
            values[key] = values[key].copy()
            sizes = np.abs(values[key][1:]).ravel()
            large = np.flatnonzero(sizes >= sizes.max() / 2)
            values[key][1:].flat[large[int(lot * large.size)]] *= factor

    return spoil


def _judged(case: Case, *spoils: Spoil) -> Result:
    with np.errstate(all="ignore"):
        return judge(case, _Spoiled(load_adapter("dygraph"), spoils))


@dataclass
class _Spoiled(Adapter):
    _honest: Adapter
    _spoils: Sequence[Spoil]
    name = "dygraph"
    framework = "harness"

    @property
    def ops(self) -> Collection[str]:
        return self._honest.ops

    @property
    def optimizers(self) -> Collection[str]:
        return self._honest.optimizers

    def version(self) -> str:
        return self._honest.version()

    def start(self, job: Job) -> Trainer:
        trainer = self._honest.start(job)
        return _SpoiledTrainer(trainer, job, self._spoils) if FLOATS[job.case.dtype].wider else trainer


@dataclass
class _SpoiledTrainer(Trainer):
    honest: Trainer
    job: Job
    spoils: Sequence[Spoil]

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        record = self.honest.step(step, feeds)
        for spoil in self.spoils:
            spoil(self.job, record)
        return record

    def weights(self) -> dict[str, HostArray]:
        return self.honest.weights()
