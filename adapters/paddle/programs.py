"""A stage's model, backward pass and optimizers as one static program."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle.base import unique_name

from harness.adapter import SAVED_LAYER, Job, Node, edge, free_inputs, needing_gradient
from harness.adapter.layers import Weights, set_training
from harness.adapter.source import Taps, write_model

from . import saving
from .dialects import STATIC
from .layers import built_layers
from .scope import Scope
from .static_updates import ProgramUpdater

STEP, UPSTREAM = "step_id", "upstream"


@dataclass(frozen=True)
class ProgramSignature:
    """All that is fixed when a program is built. A step that differs in any of it needs another program."""

    training: bool
    batch_size: int | None
    trainable: tuple[frozenset[str], ...]
    """For each objective."""
    updates: bool
    upstream: bool
    """Whether the gradient of the loss is fed."""
    accumulated: tuple[str, ...] = ()
    """The parameters, by Paddle's name, whose gradients so far are fed."""


@dataclass
class Shown:
    """The variables that show what one objective computed. None stands for a gradient that does not exist."""

    values: dict[str, Any] = field(default_factory=dict)
    gradients: dict[str, Any] = field(default_factory=dict)
    parameter_gradients: dict[str, Any] = field(default_factory=dict)
    """By Paddle's name for the parameter, as is `clipped`."""
    clipped: dict[str, Any] = field(default_factory=dict)

    def tables(self) -> list[dict[str, Any]]:
        return [self.values, self.gradients, self.parameter_gradients, self.clipped]


def total_name(parameter: str) -> str:
    return f"{parameter}_total"


class Program:
    """Build it in static mode. Every program of a stage names its variables alike, so they share a scope."""

    def __init__(self, job: Job, signature: ProgramSignature, scope: Scope, schedules: Sequence[Any]) -> None:
        self._job, self._signature, stage = job, signature, job.stage
        self.main, self.startup = paddle.static.Program(), paddle.static.Program()
        self.weights = Weights(job.case)
        self.inputs: dict[str, Any] = {}
        self.shown = [Shown() for _ in stage.objectives]
        self._layers: dict[str, Any] = {}
        if stage.load and stage.load.kind == "model":
            self._start_from_saved(scope)
        # The names of a loaded program are taken.
        with (
            paddle.static.program_guard(self.main, self.startup),
            unique_name.guard("new_" * bool(self._layers)),
        ):
            self._layers |= built_layers(job, self.weights)
            self.updaters = [
                ProgramUpdater(each.optimizer, objective, schedules[objective], self.weights)
                if each.optimizer
                else None
                for objective, each in enumerate(stage.objectives)
            ]
            self._declare_inputs()
            if len(stage.objectives) == 1:
                self._forward([0])
                self._backward(0)
            else:
                self._alternate()

    @property
    def lasting_names(self) -> list[str]:
        """The variables that keep their values from step to step."""
        started = [op.attrs() for op in self.startup.global_block().ops]
        names = [attributes.get("parameter_name") or attributes.get("output_name") for attributes in started]
        return list(dict.fromkeys([*self.weight_names, *filter(None, names)]))

    @property
    def weight_names(self) -> list[str]:
        return [tensor.name for tensor in self.weights.tensors_of(self.weights.tensors)]

    def _start_from_saved(self, scope: Scope) -> None:
        load, folder = self._job.stage.load, self._job.load_from
        assert load and load.save.output and folder
        self.main, output = saving.load_program(folder, load.save, scope.executor)
        named = {variable.name: variable for variable in self.main.list_vars() if variable.has_name}
        for path, (names, transposed) in saving.read_paths(folder).items():
            self.weights.add(path, [named[name] for name in names], transposed)
        inputs = free_inputs(self._job.saved_part(load.save.output))
        self.inputs = {name: named[saving.input_name(position)] for position, name in enumerate(inputs)}
        self._layers[SAVED_LAYER] = lambda *inputs: output

    def _declare_inputs(self) -> None:
        case = self._job.case
        specs = case.specs_at(self._signature.batch_size)
        for position, (name, given) in enumerate(case.inputs.items()):
            if name not in self.inputs:
                self.inputs[name] = paddle.static.data(f"fed{position}", specs[name].shape, specs[name].dtype)
            self.inputs[name].stop_gradient = not given.requires_grad

    def _alternate(self) -> None:
        objectives = range(len(self.shown))
        turn = paddle.static.data(STEP, [1], "int64") % len(objectives)
        if self._job.stage.losses_outside:
            self._forward(objectives)
        paddle.static.nn.case([(turn == each, functools.partial(self._take_turn, each)) for each in objectives])
        # What a branch computes cannot be fetched, so it is copied out. That comes last, because Paddle
        # builds another backward pass for a program that already holds such a copy.
        copies = []
        for table in (table for shown in self.shown for table in shown.tables()):
            for key, variable in table.items():
                if variable is not None:
                    table[key] = _lasting_variable(variable.dtype)
                    copies.append((variable, table[key]))
        for variable, copy in copies:
            paddle.pir.set_insertion_point_after(variable.get_defining_op())
            paddle.assign(variable, copy)

    def _take_turn(self, objective: int) -> None:
        if not self._job.stage.losses_outside:
            self._forward([objective])
        self._backward(objective)

    def _forward(self, objectives: Sequence[int]) -> None:
        """One forward pass for these objectives, which have the same graph."""
        job, case = self._job, self._job.case
        trainable = frozenset[str]().union(*(self._signature.trainable[each] for each in objectives))
        for path, tensors in self.weights.tensors.items():
            for tensor in tensors:
                tensor.stop_gradient = path not in trainable
        fed = {name: variable for name, variable in self.inputs.items() if case.inputs[name].requires_grad}
        needing = needing_gradient(case.model, [*trainable, *fed], lambda path: case.specs[path].is_float)
        graph = job.graph(objectives[0])
        outputs = [path for each in objectives for path in job.outputs(each)]
        taps: Taps = "calls" if job.recorded else "none"
        source = write_model(case, graph, outputs, STATIC, taps, needing)
        model = source.load(paddle=paddle)([self._layers[name] for name in source.layers])
        set_training(model, self._signature.training)
        tapped = {}

        def see(position: int, variable: Any) -> Any:
            tapped[source.taps[position]] = variable
            return variable

        results = model(*([see] if job.recorded else []), *(self.inputs[name] for name in source.inputs))
        nodes = [item for item in graph if isinstance(item, Node)]
        outer = [item.name for item in graph]
        outer += [edge(node.name, position) for node in nodes for position in range(len(node.inputs))]
        seen = {key: tapped[key] for key in outer if key in tapped}
        values = {key: variable for key, variable in seen.items() if key in case.specs}
        for each in objectives:
            self.shown[each].values = values | dict(zip(source.outputs, results, strict=True))
            # Until the backward pass is added, each gradient is stood for by its variable.
            self.shown[each].gradients = seen | fed

    def _backward(self, objective: int) -> None:
        shown, updater, signature = self.shown[objective], self.updaters[objective], self._signature
        loss = shown.values[self._job.outputs(objective)[0]]
        parameters = self.weights.tensors_of(
            path for path in self._job.stage.parameters if path in signature.trainable[objective]
        )
        watched = {key: variable for key, variable in shown.gradients.items() if not variable.stop_gradient}
        # A variable cut off from the graph is left out, so that the node that cut it off gets the finding.
        shown.gradients = dict.fromkeys(watched)
        places = self._job.stage.places
        is_plain = parameters and not (watched or loss.stop_gradient or signature.upstream or signature.accumulated)
        if updater and updater.can_minimize and signature.updates and is_plain and places == 1:
            shown.parameter_gradients = updater.minimize(loss, parameters)
            return
        if paddle.is_floating_point(loss) and not loss.stop_gradient:
            upstream = [paddle.static.data(UPSTREAM, loss.shape, loss.dtype)] if signature.upstream else None
            found = paddle.static.gradients([loss], [*watched.values(), *parameters], upstream)
            shown.gradients |= zip(watched, found, strict=False)
            pairs = zip(parameters, found[len(watched) :], strict=True)
            shown.parameter_gradients = {
                tensor.name: _averaged(each, places) for tensor, each in pairs if each is not None
            }
        self._add_totals(shown.parameter_gradients)
        if updater and signature.updates:
            shown.clipped = updater.apply(shown.parameter_gradients)

    def _add_totals(self, gradients: dict[str, Any]) -> None:
        for tensor in self.weights.tensors_of(self._job.stage.parameters):
            if tensor.name in self._signature.accumulated:
                total = paddle.static.data(total_name(tensor.name), tensor.shape, tensor.dtype)
                gradients[tensor.name] = total + gradients[tensor.name] if tensor.name in gradients else total
                # One that was frozen while gradients accumulated still has its share to apply.
                tensor.stop_gradient = False


def _averaged(gradient: Any, places: int) -> Any:
    if places == 1:
        return gradient
    share = gradient / places
    paddle.distributed.all_reduce(share)
    return share


def _lasting_variable(dtype: Any) -> Any:
    """It takes the shape of what is assigned to it."""
    return paddle.pir.core.create_persistable_value(dtype, [1], initializer=paddle.nn.initializer.Constant(0))
