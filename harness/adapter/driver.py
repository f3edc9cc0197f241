"""Takes an adapter through a case, stage by stage and step by step."""

import dataclasses
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from harness.case.feeds import Feed, Feeds
from harness.case.graph import needed_for, weights_of
from harness.case.model import Case
from harness.case.training import Stage, Step
from harness.errors import SkippedError, UnsupportedError
from harness.ops.arrays import Array
from harness.results import Phase
from harness.scratch import scratch_folder

from .answers import Answers
from .forward_only import refuse_training, without_gradients
from .protocol import Adapter, Job, Record, Trace, Trainer
from .registry import BrokenAdapterError, load_related

Announce: TypeAlias = Callable[[int, str | None, Phase], None]
Weights: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Moment:
    """One step as it was asked for, and as it went."""

    stage: Stage
    step: Step
    feeds: list[Feed]
    record: Record
    before: Weights
    after: Weights
    due: Weights | None = None
    """At a stage's first step: what `before` should be."""
    loader_problem: str | None = None

    @property
    def loss(self) -> float | None:
        """The mean over places, if the last node has one element."""
        path = self.stage.objectives[self.step.objective].loss
        values = [trace.values[path] for trace in self.record.places]
        return float(np.mean(values, dtype=np.float64)) if np.size(values[0]) == 1 else None

    def tensor(self, path: str) -> Array:
        """What the first place gave for a path: weights as they are after the step. None if it was not seen."""
        trace, base = self.record.places[0], path.removesuffix(".grad")
        if base != path:
            return self.record.gradients.get(base, trace.gradients.get(base))
        return self.after.get(path, trace.values.get(path))


class FrameworkError(Exception):
    """The framework raised `__cause__`."""

    def __init__(self, step: int, node: str | None, phase: Phase, unfinished: Moment | None) -> None:
        super().__init__()
        self.step, self.node, self.phase, self.unfinished = step, node, phase, unfinished


def adapter_for(adapter: Adapter, stage: Stage) -> Adapter:
    if stage.mode in (None, adapter.mode):
        return adapter
    if stage.mode not in adapter.siblings:
        raise UnsupportedError(f"{adapter.name} has no {stage.mode} mode, which phase {stage.name!r} asks for")
    return load_related(adapter, adapter.siblings[stage.mode])


def check_supported(case: Case, adapter: Adapter) -> None:
    for stage in case.stages:
        running = adapter_for(adapter, stage)
        if running.forward_only:
            refuse_training(case, running.name)
        for kind, needed, offered in (
            ("op", case.ops, running.ops),
            ("optimizer", case.optimizers, running.optimizers),
            ("feature", case.features(stage), running.features),
        ):
            if missing := sorted(name for name in needed if name not in offered):
                plural = "s" * (len(missing) > 1)
                raise UnsupportedError(f"{running.name} does not implement the {kind}{plural} {', '.join(missing)}")


def _silent(step: int, node: str | None, phase: Phase) -> None:
    pass


class Driver:
    def __init__(self, case: Case, adapter: Adapter, device: str, announce: Announce | None = None) -> None:
        if any(adapter_for(adapter, stage).forward_only for stage in case.stages):
            refuse_training(case, adapter.name)
            case = without_gradients(case)
        self.case, self.adapter, self.device, self.announce = case, adapter, device, announce or _silent
        self._where: tuple[int, str | None, Phase] = (0, None, "forward")
        self._unfinished: Moment | None = None

    def moments(self, recorded: bool, initial: Weights | None = None) -> Generator[Moment, None, None]:
        """Run the case. Close the generator to stop early."""
        initial = initial or self.case.initial_weights()
        saved: dict[str | None, tuple[Path, Weights]] = {}
        try:
            with ExitStack() as folders:
                for stage in self.case.stages:
                    self._note(stage.first_step, None, "state" if stage.load else "forward")
                    job, due = self._job(stage, recorded, initial, saved)
                    answers = Answers(adapter_for(self.adapter, stage))
                    with closing(answers.start(job)) as trainer:
                        last = yield from self._steps(trainer, answers, job, due)
                        if stage.save:
                            self._note(self._where[0], None, "state")
                            temporary = tempfile.TemporaryDirectory(prefix="parity-", dir=scratch_folder())
                            folder = Path(folders.enter_context(temporary))
                            trainer.save(folder)
                            saved[stage.name] = folder, last
        except (BrokenAdapterError, SkippedError, UnsupportedError):
            raise
        except Exception as error:
            raise FrameworkError(*self._where, self._unfinished) from error

    def announce_again(self) -> None:
        self.announce(*self._where)

    def _note(self, step: int, node: str | None, phase: Phase) -> None:
        self._where = step, node, phase
        self.announce(step, node, phase)

    def _job(
        self, stage: Stage, recorded: bool, initial: Weights, saved: Mapping[str | None, tuple[Path, Weights]]
    ) -> tuple[Job, Weights]:
        given, due, folder = dict(initial), dict(initial), None
        if stage.load:
            folder, stored = saved[stage.load.stage]
            output = stage.load.save.output
            for path in weights_of(needed_for(self.case.model, [output])) if output else stored:
                due[path] = stored[path]
                # The model is built with other values, so that a load that does nothing is seen.
                given[path] = np.abs(initial[path]) + 1

        def announce(node: str | None, phase: Phase) -> None:
            self._note(self._where[0], node, phase)

        copies = {path: np.array(value) for path, value in given.items()}
        return Job(self.case, stage, self.device, copies, recorded, folder, announce), due

    def _steps(self, trainer: Trainer, answers: Answers, job: Job, due: Weights) -> Generator[Moment, None, Weights]:
        stage = job.stage
        feeds, weights = Feeds(self.case, stage), answers.weights(trainer, self.case, stage)
        carried: list[dict[str, Array]] = [{} for _ in range(stage.places)]
        with closing(_Batches(trainer, stage, feeds)) as batches:
            for step in stage.steps():
                self._note(step.index, None, "forward")
                drawn = [feeds.at(step, place) for place in range(stage.places)]
                for feed, values in zip(drawn, carried, strict=True):
                    feed.inputs.update(values)
                handed = [batches.handed(feed, step, place) for place, feed in enumerate(drawn)]
                asked = Moment(stage, step, drawn, Record([], {}), weights, weights, None if step.position else due)
                try:
                    record = trainer.step(step, handed)
                except Exception:
                    trace = trainer.unfinished()
                    self._unfinished = dataclasses.replace(asked, record=Record([trace], {})) if trace else None
                    raise
                answers.require_record(record, job, step)
                weights = answers.weights(trainer, self.case, stage)
                carried = [self._carried(trace) for trace in record.places]
                yield dataclasses.replace(asked, record=record, after=weights, loader_problem=batches.problem(step))
        return weights

    def _carried(self, trace: Trace) -> dict[str, Array]:
        return {name: trace.values[given.carry] for name, given in self.case.inputs.items() if given.carry}


class _Batches:
    """Draws a stage's batches from the adapter's own loader, where the stage has one."""

    def __init__(self, trainer: Trainer, stage: Stage, feeds: Feeds) -> None:
        self._trainer, self._stage, self._feeds = trainer, stage, feeds
        self._batches: Iterator[Sequence[Any]] | None = None
        self._taken = 0
        self._problem: str | None = None

    def handed(self, feed: Feed, step: Step, place: int) -> Feed:
        """The feed as the trainer gets it. Its arrays are copies, so the referee's cannot be written to."""
        inputs = {name: np.array(value) for name, value in feed.inputs.items()}
        if loader := self._stage.loader:
            epoch, position = divmod(step.batch, self._stage.steps_per_epoch)
            if self._batches is None:
                started = self._trainer.epoch(self._feeds.samples, self._feeds.order(epoch))
                self._batches, self._taken = started.batches, 0
                if started.length not in (None, loader.batches):
                    self._problem = f"the loader's length is {started.length}, expected {loader.batches}"
            batch: Sequence[Any] | None = None
            while self._taken <= position * self._stage.places + place:
                if (batch := next(self._batches, None)) is None:
                    self._problem = f"the loader gave {self._taken} batches, expected {loader.batches}"
                    break
                self._taken += 1
            if batch is not None:
                inputs.update(zip(self._feeds.samples.names, batch, strict=True))
        return Feed(inputs, None if feed.upstream is None else feed.upstream.copy())

    def problem(self, step: Step) -> str | None:
        """What the loader has done wrong by the end of this step."""
        loader = self._stage.loader
        if loader and self._batches and (step.batch + 1) % self._stage.steps_per_epoch == 0:
            count = self._taken + sum(1 for _ in zip(range(self._stage.places + 1), self._batches, strict=False))
            if count > loader.batches:
                self._problem = f"the loader gave more than the {loader.batches} batches expected"
            self.close()
        problem, self._problem = self._problem, None
        return problem

    def close(self) -> None:
        if isinstance(self._batches, Generator):
            self._batches.close()
        self._batches = None
