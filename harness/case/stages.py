"""Turns the `train` or `phases` of a case file into stages."""

from collections.abc import Mapping
from typing import Any, TypeVar

from harness.errors import unknown_name
from harness.graph import Group, Optimizer
from harness.ops import CLIPS, RULES, SCHEDULES
from harness.ops.definition import Definition
from harness.ops.scaling import LossScaling
from harness.ops.schedules import OneCycle
from harness.support.documents import DocumentError, Location, validate

from .limits import MAX_STEPS
from .nodes import GraphBuilder
from .paths import Paths
from .schema import CaseKeys, Choice, Keys, Names, ObjectiveKeys, OptimizerKeys, PhaseKeys, TrainKeys
from .training import Event, Load, Loader, Objective, Save, Stage

_Chosen = TypeVar("_Chosen", bound=Definition)
_IN_PLACE_OF = {
    "steps": ("epochs",),
    "epochs": ("steps",),
    "alternate": ("loss", "optimizer"),
    "loss": ("alternate",),
    "optimizer": ("alternate",),
}


class _GroupKeys(Keys):
    params: Names


def _definition(kind: str, table: Mapping[str, type[_Chosen]], choice: Choice, location: Location) -> _Chosen:
    arguments = {"type": choice} if isinstance(choice, str) else dict(choice)
    name = arguments.pop("type", None)
    if name is None:
        raise DocumentError(location, f"the {kind} needs `type`")
    if not isinstance(name, str) or name not in table:
        raise DocumentError((*location, "type"), unknown_name(kind, name, table))
    return validate(table[name], arguments, location, name, list(OptimizerKeys.model_fields) if table is RULES else [])


def _loss_scale(given: dict[str, Any] | bool, location: Location) -> LossScaling | None:
    return None if given is False else validate(LossScaling, {} if given is True else given, location, "loss_scale")


class Stages:
    def __init__(self, case: CaseKeys, built: GraphBuilder, last: str, batch_size: int | None) -> None:
        self._built, self._last, self._batch_size = built, last, batch_size
        self._paths, self._is_inference = Paths(built), case.inference
        self.stages: list[Stage] = []
        self.locations: list[Location] = []
        if not case.phases:
            if case.train and not (case.train.optimizer or case.train.alternate or case.inference):
                raise DocumentError(("train",), "train needs `optimizer`")
            self._add(case.train or TrainKeys(steps=1), ("train",))
        for position, phase in enumerate(case.phases):
            if any(phase.name == stage.name for stage in self.stages):
                raise DocumentError(("phases", position, "name"), f"the phase name {phase.name!r} is used twice")
            inherited = {key: getattr(case.train, key) for key in case.train.model_fields_set} if case.train else {}
            own = {key: getattr(phase, key) for key in phase.model_fields_set}
            replaced = {other for key in own for other in _IN_PLACE_OF.get(key, ())}
            inherited = {key: value for key, value in inherited.items() if key not in replaced}
            # A problem in what a phase inherits is reported where it is written.
            self._add(phase.model_copy(update=inherited | own), ("phases", position), set(inherited) - set(own))

    def _add(self, keys: TrainKeys, location: Location, inherited: set[str] | None = None) -> None:
        def at(key: str) -> Location:
            return ("train", key) if inherited and key in inherited else (*location, key)

        loader = self._loader(keys, at("loader"))
        length = self._length(keys, loader, location)
        if keys.alternate and (keys.loss or keys.optimizer or keys.accumulate > 1):
            raise DocumentError(at("alternate"), "`alternate` stands in place of `loss`, `optimizer` and `accumulate`")
        objectives = [
            self._objective(each, (*at("alternate"), position, "loss"), (*at("alternate"), position, "optimizer"))
            for position, each in enumerate(keys.alternate)
        ] or [self._objective(keys, at("loss"), at("optimizer"))]
        if len(objectives) > 1 and any(each.optimizer and each.optimizer.loss_scale for each in objectives):
            raise DocumentError(at("alternate"), "`loss_scale` is for a training with one optimizer")
        before = self.stages[-1] if self.stages else None
        phase = keys if isinstance(keys, PhaseKeys) else None
        first_batch = before.first_batch + before.length if before and not loader else 0
        load = self._load(phase, objectives, at("load")) if phase else None
        weights = {path: self._built.weights[path] for path in self._paths.parameters}
        stage = Stage(
            name=phase.name if phase else None,
            mode=phase.mode if phase else None,
            length=length,
            first_step=before.first_step + before.length if before else 0,
            first_batch=first_batch if phase is None or phase.first_batch is None else phase.first_batch,
            objectives=tuple(objectives),
            parameters=self._paths.parameters,
            frozen=frozenset(path for path, weight in weights.items() if weight.frozen or self._is_inference),
            training=not self._is_inference,
            losses_outside=keys.losses == "outside",
            accumulate=keys.accumulate if objectives[0].optimizer else 1,
            places=keys.places,
            sorted_gradients=keys.sorted_gradients,
            loader=loader,
            events=self._resumed_rate(load) + self._events(keys, objectives, length, at("events")),
            load=load,
            save=self._save(phase, load, length, at("save")) if phase else None,
        )
        if stage.first_step + length > MAX_STEPS:
            raise DocumentError(location, f"the case has more than the limit of {MAX_STEPS:,} steps")
        for position in range(len(objectives)):
            place = (*at("alternate"), position, "optimizer") if keys.alternate else at("optimizer")
            self._check_schedule(stage, position, (*place, "schedule", "total_steps"))
        self.stages.append(stage)
        self.locations.append(location)

    def _check_schedule(self, stage: Stage, objective: int, location: Location) -> None:
        """Frameworks raise past the end of a cycle, which would read as their fault."""
        optimizer = stage.objectives[objective].optimizer
        if not optimizer or not isinstance(cycle := optimizer.schedule, OneCycle):
            return
        updates, earlier = stage.updates_of(objective), stage
        while earlier.load and earlier.load.kind == "checkpoint":
            earlier = next(each for each in self.stages if each.name == earlier.load.stage)
            updates += earlier.updates_of(objective)
        if updates > cycle.total_steps:
            when = f" by the end of the phase {stage.name!r}" if stage.name else ""
            raise DocumentError(
                location,
                f"one_cycle ends at total_steps = {cycle.total_steps}, but its optimizer makes {updates} updates{when}",
            )

    def _length(self, keys: TrainKeys, loader: Loader | None, location: Location) -> int:
        if keys.steps and not keys.epochs:
            return keys.steps
        if keys.epochs and loader and not keys.steps:
            return keys.epochs * (loader.batches // keys.places)
        raise DocumentError(location, "training needs `steps`, or else `epochs` and a `loader`")

    def _loader(self, train: TrainKeys, location: Location) -> Loader | None:
        if (keys := train.loader) is None:
            return None
        sampled = [given for given in self._built.inputs.values() if given.batched and not given.carry]
        if self._batch_size is None or not sampled:
            raise DocumentError(location, "a loader needs an input with a `shape`, whose first axis is the batch")
        loader = Loader(batch_size=self._batch_size, **keys.model_dump())
        if loader.batches < train.places:
            raise DocumentError(
                location, f"{keys.samples} samples are too few for a batch of {self._batch_size} a place"
            )
        if train.places > 1 and not keys.drop_last and keys.samples % self._batch_size:
            raise DocumentError(location, "several places need batches of one size; add `drop_last: true`")
        if keys.kind == "generator" and keys.workers:
            raise DocumentError(location, "a generator loader runs on a thread; `workers` needs `kind: map`")
        return loader

    def _objective(self, keys: ObjectiveKeys, loss_at: Location, optimizer_at: Location) -> Objective:
        loss = self._paths.node(keys.loss, loss_at) if keys.loss else self._last
        if keys.optimizer is None:
            return Objective(loss, None)
        if self._is_inference:
            raise DocumentError(optimizer_at, "`inference: true` has no gradients, so it takes no optimizer")
        if not (spec := self._built.specs[loss]).is_float or spec.size != 1:
            raise DocumentError(
                loss_at, f"the loss must be one float, but {loss!r} is {spec}; end with a loss or `mean`"
            )
        return Objective(loss, self._optimizer(keys.optimizer, optimizer_at))

    def _optimizer(self, choice: Choice, location: Location) -> Optimizer:
        entry: dict[str, Any] = {"type": choice} if isinstance(choice, str) else choice
        own = {key: value for key, value in entry.items() if key in OptimizerKeys.model_fields}
        arguments = {key: value for key, value in entry.items() if key == "type" or key not in own}
        rule = _definition("optimizer", RULES, arguments, location)
        keys = validate(OptimizerKeys, own, location, "optimizer")
        rest = self._paths.parameters
        if keys.params is not None:
            rest = self._paths.parameters_of(keys.params, (*location, "params"))
        if not rest:
            raise DocumentError(location, "the optimizer has no parameters to train")
        groups = []
        for position, group in enumerate(keys.groups):
            place = (*location, "groups", position)
            names = validate(_GroupKeys, {key: group[key] for key in group if key == "params"}, place, "group").params
            members = self._paths.parameters_of(names, place)
            if taken := [path for path in members if path not in rest]:
                raise DocumentError(place, f"{taken[0]} is in an earlier group, or outside the optimizer's `params`")
            differing = {key: group[key] for key in group if key != "params"}
            groups.append(
                Group(
                    _definition("optimizer", RULES, arguments | differing | {"type": rule.name}, place),
                    members,
                )
            )
            if groups[-1].rule.lr and not rule.lr:
                raise DocumentError(place, "a group's rate is kept as a ratio, so the optimizer's own cannot be 0")
            if "fused" in groups[-1].rule.differences(rule):
                raise DocumentError(place, "`fused` holds for the whole optimizer, not for a group")
            rest = tuple(path for path in rest if path not in members)
        return Optimizer(
            rule,
            tuple(group for group in (Group(rule, rest), *groups) if group.parameters),
            _definition("schedule", SCHEDULES, keys.schedule, (*location, "schedule")) if keys.schedule else None,
            _definition("clip", CLIPS, keys.clip, (*location, "clip")) if keys.clip else None,
            _loss_scale(keys.loss_scale, (*location, "loss_scale")),
        )

    def _events(
        self, train: TrainKeys, objectives: list[Objective], length: int, location: Location
    ) -> tuple[Event, ...]:
        events = []
        for position, keys in enumerate(train.events):
            place = (*location, position)
            if keys.step >= length:
                raise DocumentError(place, f"the event is at step {keys.step}, but the last is {length - 1}")
            if keys.lr is not None and any(each.optimizer and each.optimizer.schedule for each in objectives):
                raise DocumentError(place, "an event cannot set the rate of an optimizer that has a schedule")
            if self._is_inference and (keys.unfreeze or keys.layers == "train"):
                raise DocumentError(place, "`inference: true` stays in eval mode, with no gradients")
            if keys.batch and (train.loader or self._batch_size is None):
                raise DocumentError(place, "`batch` needs inputs with a `shape`, and no loader")
            events.append(
                Event(
                    keys.step,
                    self._paths.parameters_of(keys.freeze, place),
                    self._paths.parameters_of(keys.unfreeze, place),
                    None if keys.layers is None else keys.layers == "train",
                    keys.lr,
                    keys.batch,
                )
            )
        return tuple(events)

    def _resumed_rate(self, load: Load | None) -> tuple[Event, ...]:
        """A checkpoint keeps the rate that an event has set."""
        resumed = [stage for stage in self.stages if load and load.kind == "checkpoint" and stage.name == load.stage]
        events = sorted((event for stage in resumed for event in stage.events), key=lambda event: event.position)
        return tuple(Event(0, lr=event.lr) for event in events if event.lr is not None)[-1:]

    def _save(self, phase: PhaseKeys, load: Load | None, length: int, location: Location) -> Save | None:
        if (keys := phase.save) is None:
            return None
        if load and load.kind == "model":
            raise DocumentError(location, "a phase that runs a loaded model cannot save")
        if keys.kind != "model":
            if keys.output or keys.files:
                raise DocumentError(location, "`output` and `files` are for `as: model`")
            if keys.kind == "checkpoint" and length % phase.accumulate:
                raise DocumentError(location, "a checkpoint must come right after an update")
            return Save(keys.kind)
        output = self._paths.node(keys.output, (*location, "output")) if keys.output else self._last
        if keys.files and keys.files.program == keys.files.parameters:
            raise DocumentError(location, "the two files need different names")
        return Save("model", output, *((keys.files.program, keys.files.parameters) if keys.files else ()))

    def _load(self, phase: PhaseKeys, objectives: list[Objective], location: Location) -> Load | None:
        if (keys := phase.load) is None:
            return None
        saver = next((stage for stage in self.stages if stage.name == keys.phase), None)
        if saver is None or saver.save is None:
            savers = [stage.name for stage in self.stages if stage.name and stage.save]
            raise DocumentError(location, unknown_name("earlier phase that saves", keys.phase, savers))
        kind = keys.kind or saver.save.kind
        if kind not in ("parameters", saver.save.kind):
            raise DocumentError(location, f"{keys.phase!r} saves as {saver.save.kind}, so it cannot load as {kind}")
        if kind == "checkpoint" and tuple(objectives) != saver.objectives:
            raise DocumentError(location, "a checkpoint resumes with the losses and optimizers that it was saved with")
        return Load(kind, keys.phase, saver.save)
