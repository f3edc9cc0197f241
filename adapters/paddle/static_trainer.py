"""Training in static mode: programs, run by an executor."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import unique_name

from harness.adapter import Epoch, Feed, HostArray, Job, Record, Samples, Step, Trace, Trainer, weights_of
from harness.adapter.layers import Weights

from . import loading, saving
from .dialects import STATIC
from .layers import built_layers
from .programs import STEP, UPSTREAM, Program, ProgramSignature, Shown, total_name
from .scope import Scope
from .tensors import PADDLE, as_paddle_holds, from_paddle
from .updates import build_schedule


class StaticTrainer(Trainer):
    def __init__(self, job: Job) -> None:
        self._job, stage = job, job.stage
        self._scope = Scope(job.device)
        self._programs: dict[ProgramSignature, Program] = {}
        optimizers = [objective.optimizer for objective in stage.objectives]
        self._schedules = [build_schedule(optimizer) if optimizer else None for optimizer in optimizers]
        self._trainable = [
            frozenset(optimizer.parameters if optimizer else stage.parameters) - stage.frozen
            for optimizer in optimizers
        ]
        self._totals: dict[str, HostArray] = {}
        """The gradients that have accumulated, by Paddle's name for the parameter."""
        self._accumulators: list[dict[str, None]] = [{} for _ in optimizers]
        """For each objective, the names of its optimizer's state."""
        first = next(stage.steps())
        program = self._program_for(first, job.has_upstream(first))
        self._weights, self._weight_names = program.weights, program.weight_names
        self._set_weights()
        if stage.load and stage.load.kind == "checkpoint":
            self._load_optimizers()

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        (feed,) = feeds
        inputs = {name: np.array(value) for name, value in feed.inputs.items()}
        program = self._program_for(step, feed.upstream is not None)
        with self._scope.static_mode():
            fed = {program.inputs[name].name: value for name, value in inputs.items()}
            fed |= {total_name(name): total for name, total in self._totals.items()}
            fed[STEP] = np.array([step.batch], "int64")
            if feed.upstream is not None:
                fed[UPSTREAM] = feed.upstream
            updater = program.updaters[step.objective]
            if updater and step.updates:
                updater.set_rates(self._scope, step.lr)
            shown = self._run(program, fed, program.shown[step.objective])
        record = Record([Trace(inputs | shown.values, shown.gradients)], self._by_path(shown.parameter_gradients))
        if shown.clipped:
            record.clipped = self._by_path(shown.clipped)
        self._totals = shown.parameter_gradients if updater and not step.updates else {}
        if updater and step.updates:
            record.optimizer_state = updater.state(self._scope)
            if schedule := self._schedules[step.objective]:
                schedule.step()
        return record

    def weights(self) -> dict[str, HostArray]:
        return {path: self._weights.read(path, self._scope.read) for path in self._weights.tensors}

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        return loading.epoch(self._job, samples, order)

    def save(self, folder: Path) -> None:
        save = self._job.stage.save
        assert save
        if save.output:
            with self._scope.static_mode():
                self._save_inference_model(folder, save.output)
            saving.name_files(folder, save)
            saving.write_paths(folder, self._weights, weights_of(self._job.saved_part(save.output)))
            return
        paddle.save(self._stored(self._weight_names), str(folder / saving.PARAMETERS))
        saving.write_paths(folder, self._weights, self._weights.tensors)
        if save.kind == "checkpoint":
            states = list(map(self._stored, self._accumulators))
            for state, schedule in zip(states, self._schedules, strict=True):
                if schedule:
                    state[saving.SCHEDULE] = schedule.state_dict()
            paddle.save(dict(enumerate(states)), str(folder / saving.OPTIMIZERS))

    def _stored(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: as_paddle_holds(self._scope.get(name)) for name in names}

    def _program_for(self, step: Step, upstream: bool) -> Program:
        self._trainable[step.objective] = step.trainable
        signature = ProgramSignature(
            step.training, step.batch_size, (*self._trainable,), step.updates, upstream, (*self._totals,)
        )
        if signature not in self._programs:
            # A startup program replaces its variables, values and all, so it gets a scope of its own.
            fresh = Scope(self._job.device)
            with fresh.static_mode():
                program = self._programs[signature] = Program(self._job, signature, fresh, self._schedules)
                fresh.executor.run(program.startup)
            for name in program.lasting_names:
                if not self._scope.has(name):
                    self._scope.set(name, fresh.get(name))
            for known, updater in zip(self._accumulators, program.updaters, strict=True):
                known |= dict.fromkeys(updater.accumulators() if updater else ())
        return self._programs[signature]

    def _run(self, program: Program, fed: dict[str, HostArray], variables: Shown) -> Shown:
        """Run a program, and give the value of each variable."""
        declared = [op.attrs()["name"] for op in program.main.global_block().ops if op.name() == "pd_op.data"]
        fed = {name: as_paddle_holds(fed[name]) for name in declared if name in fed}
        wanted = [each for table in variables.tables() for each in table.values() if each is not None]
        if len(self._schedules) == 1:
            # A gradient that no kernel has written is fetched as None.
            fetched = self._scope.executor.run(program.main, fed, wanted)
            results: Iterator[Any] = (None if each is None else from_paddle(each) for each in fetched)
        else:
            self._scope.executor.run(program.main, fed)
            results = map(self._scope.read, wanted)
        return Shown(
            *(
                {key: None if each is None else next(results) for key, each in table.items()}
                for table in variables.tables()
            )
        )

    def _by_path(self, by_name: dict[str, Any]) -> dict[str, Any]:
        parameters = self._weights.present(self._job.stage.parameters)
        return {path: self._weights.read(path, lambda tensor: by_name.get(tensor.name)) for path in parameters}

    def _set_weights(self) -> None:
        load, folder = self._job.stage.load, self._job.load_from
        saved = saving.read_paths(folder) if folder else {}
        for path in self._weights.tensors:
            if path not in saved:
                for tensor, value in self._weights.parts(path, self._job.weights[path]):
                    self._scope.set(tensor.name, value)
        if load is None or load.kind == "model":
            return
        assert folder
        if load.save.kind == "model":
            values = self._weights_of_saved_model(saved)
        else:
            values = paddle.load(str(folder / saving.PARAMETERS), return_numpy=True)
        for path, (names, _) in saved.items():
            for tensor, name in zip(self._weights.tensors[path], names, strict=True):
                self._scope.set(tensor.name, values[name])

    def _weights_of_saved_model(self, saved: dict[str, tuple[list[str], bool]]) -> dict[str, HostArray]:
        load, folder, scope = self._job.stage.load, self._job.load_from, Scope(self._job.device)
        assert load and folder
        with scope.static_mode():
            saving.load_program(folder, load.save, scope.executor)
        return {name: scope.get(name) for names, _ in saved.values() for name in names}

    def _load_optimizers(self) -> None:
        assert self._job.load_from
        states = paddle.load(str(self._job.load_from / saving.OPTIMIZERS), return_numpy=True)
        for objective, state in states.items():
            if schedule := self._schedules[objective]:
                schedule.set_state_dict(state.pop(saving.SCHEDULE))
            for name, value in state.items():
                self._scope.set(name, value)
                self._accumulators[objective][name] = None

    def _save_inference_model(self, folder: Path, output: str) -> None:
        job, program = self._job, paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()), unique_name.guard():
            layers = built_layers(job, Weights(job.case))
            model, source = PADDLE.build(job, layers, job.saved_part(output), [output], STATIC)
            inputs: list[Any] = []
            for spec in saving.input_specs(job, source.inputs):
                inputs.append(paddle.static.data(spec.name, spec.shape, spec.dtype))
                inputs[-1].stop_gradient = spec.stop_gradient
            model.eval()
            outputs = list(model(*inputs))
        block = program.global_block()
        for op in block.ops:
            if op.name() == "builtin.parameter" and op.result(0).use_empty():
                block.remove_op(op)
        prefix = saving.model_prefix(folder)
        paddle.static.save_inference_model(
            prefix, inputs, outputs, self._scope.executor, program=program, **saving.KEEP_INPUTS
        )
