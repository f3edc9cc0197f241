"""Training with programs. Alternating objectives are one `case` op, with `minimize` inside its branches."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness import engine
from harness.adapter import Feed, Graph, Job, Record, Step, Trace, all_nodes, edge, free_inputs

from .trainer import WITH_COND, OwnTrainer

_STEP_ID = "..step"
Variables = dict[str, Any]


@dataclass
class _Objective:
    """What a program offers for one objective."""

    values: Variables
    """By path or edge."""
    upstream: Any = None
    gradients: Any = None


@dataclass
class _Built:
    batch_size: int | None
    takes_any_batch: bool
    program: engine.Program = field(default_factory=engine.Program)
    objectives: list[_Objective] = field(default_factory=list)


class StaticTrainer(OwnTrainer):
    def __init__(self, job: Job, places: Sequence[engine.Place]) -> None:
        super().__init__(job, places)
        self._executor, self._startup = engine.Executor(places), engine.Program()
        self.scope = self._executor.scope
        self._frozen = job.stage.frozen
        self._programs: dict[Hashable, _Built] = {}
        self._fetches: dict[Hashable, tuple[Variables, Variables]] = {}
        self._specs = {size: job.case.specs_at(size) for size in (None, *job.stage.batch_sizes)}
        self._program_for(next(job.stage.steps()))
        self._executor.run(self._startup)
        with places[0].active():
            self.restore()

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        built = self._program_for(step)
        key = (built.program, step.objective)
        if key not in self._fetches:
            self._fetches[key] = self._wanted(built.objectives[step.objective], step)
        values, gradients = self._fetches[key]
        self.set_rate(step)
        fed = [self._feed(built, step, feed, place) for feed, place in zip(feeds, self.places, strict=True)]
        results = self._executor.run_parallel(built.program, fed, [*values.values(), *gradients.values()])
        traces, grads = [], {}
        for fetched in results:
            # What a branch that was not taken would have computed comes back as None.
            ran = {path: value for path, value in zip(values, fetched, strict=False) if value is not None}
            grads = dict(zip(gradients, fetched[len(values) :], strict=True))
            nodes = {path: value for path, value in ran.items() if path in self.job.case.specs}
            traces.append(Trace(nodes, {path: grads[path] for path in ran if path in grads}))
        optimizer = self.trains[step.objective]
        if optimizer is None:
            return Record(traces, {path: grads[path] for path in self.parameters})
        return self.record_update(optimizer, traces)

    def save_model(self, folder: Path, graph: Graph, output: str, **names: Any) -> None:
        def save(shapes: Mapping[str, Any]) -> None:
            program = engine.Program()
            with engine.building(program, self._startup):
                values = self._placeholders(shapes)
                self._record(graph, values, training=False, needing=None)
            inputs = free_inputs(self.job.saved_part(output))
            engine.save_inference_model(folder, program, inputs, [values[output]], self._executor.scope, **names)

        self.for_any_batch(save, None)

    def _program_for(self, step: Step) -> _Built:
        """A program is fixed in what it trains and in its mode, so an event may call for another."""
        optimizer = self.job.stage.objectives[step.objective].optimizer
        own = frozenset(optimizer.parameters if optimizer else self.parameters)
        self._frozen = (self._frozen | own) - step.trainable
        key = (self._frozen, step.training)
        built = self._programs.get(key)
        if built is None or not (built.takes_any_batch or built.batch_size == step.batch_size):
            for path, parameter in self.parameters.items():
                parameter.requires_grad = path not in self._frozen
            self._programs[key] = self.for_any_batch(functools.partial(self._build, step), step.batch_size)
        return self._programs[key]

    def _build(self, step: Step, shapes: Mapping[str, Any]) -> _Built:
        job, built = self.job, _Built(step.batch_size, any(None in shape for shape in shapes.values()))
        graphs = [job.graph(index) for index in range(len(job.stage.objectives))]
        alike = (all(item.name == items[0].name for item in items) for items in zip(*graphs, strict=False))
        shared = len(list(itertools.takewhile(bool, alike)))
        trainable = frozenset(self.parameters) - self._frozen
        needing = job.case.needing_gradient(dataclasses.replace(step, trainable=trainable)) if job.recorded else None

        def train(index: int) -> None:
            objective, optimizer = _Objective(dict(values)), self.trains[index]
            built.objectives.append(objective)
            self._record(graphs[index][shared:], objective.values, step.training, needing)
            loss = objective.values[job.stage.objectives[index].loss]
            objective.upstream = engine.placeholder(f"..upstream{index}", loss.shape, loss.dtype)
            objective.gradients = (optimizer.minimize if optimizer else engine.append_backward)(
                loss, objective.upstream
            )

        with engine.building(built.program, self._startup):
            values = self._placeholders(shapes)
            self._record(graphs[0][:shared], values, step.training, needing)
            *branches, last = (functools.partial(train, index) for index in range(len(graphs)))
            if branches:
                turn = engine.placeholder(_STEP_ID, (), "int64") % len(graphs)
                engine.case([(turn == index, branch) for index, branch in enumerate(branches)], last)
            else:
                last()
        return built

    def _placeholders(self, shapes: Mapping[str, Any]) -> Variables:
        case = self.job.case
        return {
            name: engine.placeholder(name, shapes[name], case.specs[name].dtype, given.requires_grad)
            for name, given in case.inputs.items()
        }

    def _record(self, graph: Graph, values: Variables, training: bool, needing: Collection[str] | None) -> None:
        """Add a graph's tensors to `values`. With `needing`, those inside branches and its edges too."""
        if not graph:
            return
        outputs = [item.name for item in graph]
        model, source = self.build(graph, outputs, WITH_COND, "none" if needing is None else "calls", needing or ())

        def see(position: int, variable: engine.Variable) -> engine.Variable:
            values[source.taps[position]] = variable
            return variable

        arguments = [*([] if needing is None else [see]), *(values[name] for name in source.inputs)]
        with self.forward_context():
            values.update(zip(source.outputs, model.train(training)(*arguments), strict=True))

    def _wanted(self, objective: _Objective, step: Step) -> tuple[Variables, Variables]:
        """What to fetch: values, and gradients. Asking for a needless gradient would compute it."""
        job, case = self.job, self.job.case
        needing = case.needing_gradient(step)
        nodes = list(all_nodes(job.graph(step.objective)))
        edges = {edge(node.name, at): path for node in nodes for at, path in enumerate(node.inputs) if path in needing}
        shown = [*case.inputs, *job.outputs(step.objective)]
        if job.recorded:
            shown = [path for path in objective.values if path in case.specs or path in edges]
        values = {path: objective.values[path] for path in shown}
        watched = dict(values) if job.recorded else {name: values[name] for name in case.inputs}
        if self.trains[step.objective] is None:
            watched |= self.parameters
        return values, {
            path: objective.gradients[of] if edges.get(path, path) in needing else None for path, of in watched.items()
        }

    def _feed(self, built: _Built, step: Step, feed: Feed, place: engine.Place) -> dict[Any, Any]:
        fed: dict[Any, Any] = self.placed(feed, place)
        for index, (objective, settings) in enumerate(zip(built.objectives, self.job.stage.objectives, strict=True)):
            loss = self._specs[step.batch_size][settings.loss]
            is_given = index == step.objective and feed.upstream is not None
            fed[objective.upstream] = feed.upstream if is_given else np.ones(loss.shape, loss.dtype)
        if len(built.objectives) > 1:
            fed[_STEP_ID] = np.array(step.batch, np.int64)
        return fed
