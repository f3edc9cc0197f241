"""Takes an adapter through a case, stage by stage and step by step."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from harness.case.feeds import Feeds
from harness.case.model import Case
from harness.case.training import Stage, Step
from harness.errors import SkippedError, UnsupportedError
from harness.graph import Conditions, Feed, Record, RecordedStep, Start, Tensors, Trace, Update
from harness.graph.nodes import needed_for, weights_of
from harness.graph.recording import Weights
from harness.ops.arrays import Array
from harness.ops.dtypes import FLOATS
from harness.results import Phase
from harness.support.scratch import scratch_folder

from .answers import Answers
from .forward_only import refuse_training, without_gradients
from .job import Job
from .protocol import Adapter, Trainer
from .registry import BrokenAdapterError, load_related

Announce: TypeAlias = Callable[[int, str | None, Phase], None]
_NEARBY_BATCHES = 8


@dataclass(frozen=True, kw_only=True)
class CaseStep(RecordedStep):
    """A recorded step, with its place in the case's schedule."""

    stage: Stage
    step: Step

    @property
    def loss_value(self) -> float | None:
        """The mean over places, if the last node has one element."""
        values = [trace.values[self.loss] for trace in self.record.places]
        return float(np.mean(np.asarray(values, np.float64))) if np.size(values[0]) == 1 else None

    def tensor(self, path: str) -> Array:
        """What the first place gave for a path: weights as they are after the step. None if it was not seen."""
        trace, base = self.record.places[0], path.removesuffix(".grad")
        if base != path:
            return self.record.gradients.get(base, trace.gradients.get(base))
        return self.after.get(path, trace.values.get(path))


class FrameworkError(Exception):
    """The framework raised `__cause__`."""

    def __init__(self, step: int, node: str | None, phase: Phase, unfinished: CaseStep | None) -> None:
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
        lacking = []
        for kind, needed, offered in (
            ("op", case.ops, running.ops),
            ("optimizer", case.optimizers, running.optimizers),
            ("feature", case.features(stage) - {"inference"}, running.features),
        ):
            if missing := sorted(name for name in needed if name not in offered):
                lacking.append(f"the {kind}{'s' * (len(missing) > 1)} {', '.join(missing)}")
        if lacking:
            raise UnsupportedError(f"{running.name} does not implement {', nor '.join(lacking)}")


def _silent(step: int, node: str | None, phase: Phase) -> None:
    pass


class Driver:
    def __init__(self, case: Case, adapter: Adapter, device: str, announce: Announce | None = None) -> None:
        if any(adapter_for(adapter, stage).forward_only for stage in case.stages):
            refuse_training(case, adapter.name)
            case = without_gradients(case)
        self.case, self.adapter, self.device, self.announce = case.on(device), adapter, device, announce or _silent
        self._where: tuple[int, str | None, Phase] = (0, None, "forward")
        self._unfinished: CaseStep | None = None

    def steps(self, recorded: bool, initial: Weights | None = None) -> Generator[CaseStep, None, None]:
        """Run the case. Close the generator to stop early."""
        initial = initial or self.case.initial_weights()
        saved: dict[str | None, tuple[Path, Weights]] = {}
        try:
            with ExitStack() as folders:
                for stage in self.case.stages:
                    self._note(stage.first_step, None, "state" if stage.load else "forward")
                    job, start = self._job(stage, recorded, initial, saved)
                    answers = Answers(adapter_for(self.adapter, stage))
                    with closing(answers.start(job)) as trainer:
                        last = yield from self._stage_steps(trainer, answers, job, start)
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

    @property
    def conditions(self) -> Conditions:
        case = self.case
        loosened = {path: each.factor for path, each in case.loosened.items()}
        length = sum(stage.length for stage in case.stages)
        return Conditions(FLOATS[case.dtype].compute, self.adapter.constants, self.device, case.tf32, loosened, length)

    def announce_again(self) -> None:
        self.announce(*self._where)

    def _note(self, step: int, node: str | None, phase: Phase) -> None:
        self._where = step, node, phase
        self.announce(step, node, phase)

    def _job(
        self, stage: Stage, recorded: bool, initial: Weights, saved: Mapping[str | None, tuple[Path, Weights]]
    ) -> tuple[Job, Start]:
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
        resumes = stage.load.stage if stage.load and stage.load.kind == "checkpoint" else None
        start = Start(due, given if stage.load else None, resumes)
        return Job(self.case, stage, self.device, copies, recorded, folder, announce), start

    def _stage_steps(
        self, trainer: Trainer, answers: Answers, job: Job, start: Start
    ) -> Generator[CaseStep, None, Weights]:
        stage = job.stage
        feeds, weights = Feeds(self.case, stage), answers.weights(trainer, self.case, stage)
        carried: list[dict[str, Array]] = [{} for _ in range(stage.places)]
        describe = _describer(self.case, stage, feeds)
        with closing(_Batches(trainer, stage, feeds)) as batches:
            for step in stage.steps():
                self._note(step.index, None, "forward")
                drawn = [feeds.at(step, place) for place in range(stage.places)]
                for feed, values in zip(drawn, carried, strict=True):
                    feed.inputs.update(values)
                handed = [batches.handed(feed, step, place) for place, feed in enumerate(drawn)]
                asked = describe(step, drawn, weights, None if step.position else start)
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
                del record
        return weights

    def _carried(self, trace: Trace) -> dict[str, Array]:
        carried = {name: given.carry for name, given in self.case.inputs.items() if given.carry}
        return {name: trace.values[path].astype(self.case.specs[name].dtype) for name, path in carried.items()}


def _describer(case: Case, stage: Stage, feeds: Feeds) -> Callable[[Step, list[Feed], Weights, Start | None], CaseStep]:
    """Gives a step as it is asked for, with nothing recorded yet."""
    buffers = tuple(path for path, weight in case.weights.items() if weight.is_buffer)
    tensors = Tensors(case.specs, tuple(case.inputs), stage.parameters, buffers)
    needy_inputs = {name for name, given in case.inputs.items() if given.requires_grad}
    graphs = [case.graph_for(stage, objective) for objective in range(len(stage.objectives))]

    def nearby(step: Step) -> Iterator[Feed]:
        batches = range(max(step.batch - _NEARBY_BATCHES, 0), step.batch + _NEARBY_BATCHES + 1)
        for batch, place in itertools.product(dict.fromkeys([*batches, 0]), range(stage.places)):
            yield feeds.at(dataclasses.replace(step, batch=batch), place)

    def describe(step: Step, drawn: list[Feed], weights: Weights, start: Start | None) -> CaseStep:
        objective = stage.objectives[step.objective]
        return CaseStep(
            index=step.index,
            graph=graphs[step.objective],
            tensors=tensors,
            loss=objective.loss,
            needs_gradient=step.trainable | needy_inputs,
            feeds=drawn,
            record=Record([], {}),
            before=weights,
            after=weights,
            training=step.training,
            update=Update(objective.optimizer, step.objective, step.lr, step.updates) if objective.optimizer else None,
            stage_name=stage.name,
            start=start,
            other_feeds=functools.partial(nearby, step),
            stage=stage,
            step=step,
        )

    return describe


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
