"""The whole comparison of two models, step by step."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.adapter.models import Model
from harness.compare.findings import NAMES
from harness.compare.pairing import Pair, Pairing, Stated, pair_units
from harness.compare.units import units_of
from harness.errors import InputError
from harness.results import Finding, Remark
from harness.support.text import counted, listed

from . import structure
from .arguments import Batch
from .faults import KernelFaults
from .framework import framework_of, model_class
from .inputs import parameters_of
from .kernels import KernelAudit
from .layers import LayerObserver
from .outcomes import Outcome
from .outputs import missing_keys
from .passes import How, Pass, Side
from .recorded import RecordedDifferences
from .runs import Runs
from .step import Step
from .updates import Updates
from .weights import Weights, fitted, narrowest, own_tables, shared_tables


@dataclass(frozen=True)
class Request:
    """Each pair holds the reference's, then the port's."""

    models: tuple[Any, Any]
    batches: Sequence[tuple[Batch, Batch]]
    steps: int
    record: RecordedDifferences
    losses: tuple[Any, Any] = (None, None)
    optimizers: tuple[Any, Any] | None = None
    training: bool | None = None
    pairs: Stated = field(default_factory=dict)
    copy_weights: bool = True


class ModelComparison:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.sides = self._side(0), self._side(1)
        self.models: tuple[Model, Model] = self.sides[0].model, self.sides[1].model
        self.notes: list[str] = []
        self.losses: tuple[list[float], list[float]] = [], []
        self.faults = KernelFaults(self.sides)
        self.first: Step | None = None
        self.steps = 0
        """Those that were compared."""
        self.converted: Weights = {}
        """The port's weights at the start of the first step."""
        self.replaced: list[Pair] = []
        """The pairs in which the port did not hold the reference's values."""
        self._updates: Updates | None = None
        ours, theirs = (
            {name: model.read(name) for name in (*model.weights, *model.other_buffers)} for model in self.models
        )
        self._given, self._observed = (ours, theirs), dict[int, LayerObserver]()
        self.pairing = self._pair()
        self.tables = shared_tables(self.models, ours, theirs)

    @property
    def remarks(self) -> list[Remark]:
        return [*self.faults.remarks.values(), *(self._updates.remarks.values() if self._updates else ())]

    @property
    def other_update_settings(self) -> list[str]:
        return self._updates.other_settings if self._updates else []

    def _side(self, side: int) -> Side:
        request, name = self.request, NAMES[side]
        tensors = [given.original for given in request.batches[0][side].inputs.values()]
        kind, loss = model_class(request.models[side], [*tensors, request.models[1 - side]]), request.losses[side]
        if hasattr(loss, "state_dict") and (other := framework_of(loss)) and other is not kind:
            raise InputError(
                f"the {name} is a {kind.framework} model, but its loss is {other.framework}'s; "
                "give loss as a pair: the reference's, then the port's"
            )
        model = kind(request.models[side], request.training)
        kernels = KernelAudit(model.framework, model.version)
        return Side(name, model, loss, kernels, request.record, parameters_of(request.models[side]))

    def note(self, note: str) -> None:
        self.notes += [note] * (note not in self.notes)

    def _layers(self, side: int) -> LayerObserver:
        """Its layers as they run. That takes a forward pass."""
        if side not in self._observed:
            batch = fitted(self.request.batches[0], self.models)[side]
            how = How(backward=False, input_gradients="marked", is_plain=True, observes=True)
            layers = Pass(self.sides[side], self._given[side], batch, 0, how, lambda *_: {}).run().layers
            assert layers
            self._observed[side] = layers
        return self._observed[side]

    def _pair(self) -> Pairing:
        shapes = [
            {name: each.shape for name, each in model.weights.items() if each.persistent} for model in self.models
        ]
        is_alike = shapes[0] == shapes[1] and self.models[0].framework == self.models[1].framework
        units = [
            units_of(model.layers, [] if is_alike else self._layers(side).order)
            for side, model in enumerate(self.models)
        ]
        pairing = pair_units(units[0], units[1], self.request.pairs)
        return replace(pairing, kept=own_tables(pairing, *self._given))

    def _runs(self, number: int, given: tuple[Weights, Weights], last: Step | None) -> Runs:
        batches = self.request.batches[number % len(self.request.batches)]
        data = fitted(batches, self.models), batches[0] is batches[1]
        attributes = tuple(each.attributes for each in last.outcomes) if last else ({}, {})
        return Runs(self.sides, number, *data, given, self.pairing, self.tables, attributes)

    def findings(self) -> Iterator[Finding]:
        """Raises `UnsupportedError` if a model is random in a way that cannot be shared."""
        return map(self._with_lines, self._findings())

    def _with_lines(self, finding: Finding) -> Finding:
        """A finding that no op places has the lines that call its layer."""
        if finding.check == "maths" and finding.phase != "update" and not (finding.source or finding.other_source):
            ends = finding.node.split(" -> ")
            path = ends[-1] if ends[0] == "input" else ends[0]
            counterparts = {theirs.layer.path: ours.layer.path for ours, theirs in self.pairing.matches}
            finding.source = self._layers(1).lines.get(path)
            finding.other_source = self._layers(0).lines.get(counterparts.get(path, path))
        return finding

    def _findings(self) -> Iterator[Finding]:
        weights, trains = self._given, self.request.optimizers is not None
        # A backward pass that ignores the gradient which it is fed is right only while that is 1.
        how = How(judges=True, keeps_real=trains, upstream=1.0 if trains else 1.375)
        if (in_place := self._in_place(how)) is not None:
            yield from in_place
            return
        step = None
        for number in range(self.request.steps):
            is_new = number < len(self.request.batches)
            step = Step(self._runs(number, weights, step), replace(how, judges=is_new), self.note, self.faults)
            found = step.findings()
            how, self.pairing = replace(step.how, judges=True), step.runs.pairing
            self._record(step)
            if number == 0:
                found = self._with_structure(step, found)
            yield from found
            if any(each.check == "fault" or each.variant in ("unpaired", structure.OTHER_SHAPES) for each in found):
                return
            ours = step.outcomes[0]
            weights = self._carried(step, weights[1])
            if self.request.optimizers:
                self._updates = self._updates or Updates(step.runs, self.request.optimizers)
                gradients = {
                    name: seen.real
                    for name, seen in ours.gradients.items()
                    if name in weights[0] and seen.real is not None
                }
                yield from (updates := self._updates.step(step.runs, gradients, step.outcomes[1].gradients))
                found, weights = found + updates, (weights[0] | self._updates.weights, weights[1])
            if any(each.known is None for each in found):
                return
            if not all(np.isfinite(each).all() for each in (self._updates.weights.values() if self._updates else ())):
                self.note(f"stopped after step {number}, which left the reference with weights that are not finite")
                return

    def _carried(self, step: Step, own: Weights) -> tuple[Weights, Weights]:
        """What the next step starts from: the reference's buffers, and each side's own state outside its checkpoint."""
        ours, theirs = step.outcomes
        weights = _after(step.runs.weights[0], ours), own | theirs.state
        if ours.state or theirs.state:
            self.tables = shared_tables(self.models, *weights)
        return weights

    def _record(self, step: Step) -> None:
        self.steps += 1
        for losses, outcome in zip(self.losses, step.outcomes, strict=True):
            if outcome.loss:
                losses.append(float(np.sum(outcome.loss.array if outcome.loss.real is None else outcome.loss.real)))
        if self.first is None:
            self.first, self.converted = step, step.runs.weights[1]
            if any(each.draws.kinds("normal") or each.draws.kinds("uniform") for each in step.outcomes):
                self.note("both sides were given the same random draws, in the order in which they ask for them")
            used = set(step.runs.links.values()), set(step.runs.links)
            for side, outcome, linked in zip(self.sides, step.outcomes, used, strict=True):
                if extra := [
                    f"output{label}" for label in outcome.outputs if label not in linked and step.outcomes[1].outputs
                ]:
                    self.note(f"not compared, as the other side has none: the {side.name}'s {listed(extra)}")
                if opaque := [f"output{label}" for label in outcome.opaque]:
                    self.note(f"not compared, as it holds no tensor: the {side.name}'s {listed(opaque)}")
                if count := outcome.other_leaves:
                    self.note(
                        f"not compared: the gradients of {counted(count, 'tensor')} that the {side.name} does not hold"
                    )

    def _unpaired(self, step: Step, notes: list[str]) -> list[Finding]:
        used: list[Collection[str]] = [
            {*outcome.gradients, *(self._layers(side).order if units else ())}
            for side, (outcome, units) in enumerate(zip(step.outcomes, self.pairing.unpaired(), strict=True))
        ]
        return list(structure.unpaired(self.pairing, used, notes))

    def _with_structure(self, step: Step, found: list[Finding]) -> list[Finding]:
        self.replaced = structure.unequal(self.pairing, *self._given)
        slips = structure.weight_slips(self.pairing, self.replaced, *self._given, self.request.copy_weights)
        if kept := sorted(self.pairing.kept):
            self.note(f"the port computes its own {listed(kept)}, with other values than the reference's")
        unpaired = self._unpaired(step, self.notes)
        found = structure.without_consequences(found, unpaired) + list(self._missing_outputs(step))
        return [*unpaired, *slips, *found, *structure.tied_or_frozen(self.pairing)]

    def _missing_outputs(self, step: Step) -> Iterator[Finding]:
        """A loss says which outputs count, and a layer that is left out takes its output with it."""
        ours, theirs = step.outcomes
        if self.request.losses[0] is None and None not in self.request.pairs.values():
            for label in missing_keys(ours.outputs, theirs.outputs, step.runs.links):
                cause = f"the reference returns output{label}, and the port does not"
                finding = Finding(step=0, node="output", op="model", phase="forward", tensor=f"output{label}")
                finding.cause, finding.variant, finding.check = cause, "missing_output", "maths"
                finding.message = f"The outputs differ: {cause}. If it does not matter, give a loss that leaves it out."
                yield finding

    def _in_place(self, how: How) -> list[Finding] | None:
        """Where the weights do not pair, each side runs with its own, and the outputs are compared.

        None if that is not what is asked for, or if the weights may yet be copied.
        """
        request = self.request
        is_eval = all(model.layers[0].settings.get("training") is not True for model in self.models)
        unpaired = [unit for units in self.pairing.unpaired() for unit in units if not unit.main.weight.is_buffer]
        if not unpaired or request.optimizers or (request.copy_weights and not is_eval):
            return None
        stored = narrowest(each.dtype for model in self.models for each in model.weights.values())
        findings, notes = list[Finding](), list[str]()
        weights, step = self._given, None
        for number in range(request.steps):
            step = Step(
                replace(self._runs(number, weights, step), copies=False), how, notes.append, self.faults, stored
            )
            if number == 0 and not self._unpaired(step, []):
                return None
            findings += step.findings()
            if request.copy_weights and any(each.known is None for each in findings):
                self.first, self.steps, self.losses = None, 0, ([], [])
                return None
            self._record(step)
            weights = _after(weights[0], step.outcomes[0]), _after(weights[1], step.outcomes[1])
        for note in notes:
            self.note(note)
        return findings


def _after(start: Weights, outcome: Outcome) -> Weights:
    """A buffer that has grown is among the attributes."""
    arrays = {name: seen.array if seen.real is None else seen.real for name, seen in outcome.buffers.items()}
    return (
        start
        | {name: np.array(each) for name, each in arrays.items() if each.shape == start[name].shape}
        | outcome.state
    )
