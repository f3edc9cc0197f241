"""Runs both sides on one step's data, and puts their results side by side as two traces."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from harness.compare import Quantity, Trace
from harness.compare.layouts import Layout, nearest_layout
from harness.compare.pairing import Pair, Pairing
from harness.compare.trace import Kind
from harness.compare.units import Piece
from harness.ops.arrays import HostArray

from .arguments import Batch
from .attributes import Change
from .draws import SharedDraws
from .inputs import linked
from .outcomes import Measured, Outcome
from .outputs import link_outputs
from .passes import How, Keeping, Pass, Side
from .structure import comparable
from .weights import Weights, narrowest, starts

Outcomes = tuple[Outcome, Outcome]
Traces = tuple[Trace, Trace]


def seed_of(label: str, shape: tuple[int, ...]) -> HostArray:
    """Every dtype holds these numbers exactly. None is 0 or 1, which would hide a backward that ignores them."""
    rng = np.random.default_rng(list(label.encode()))
    steps = np.array([step / 32 for step in range(-63, 64, 2)], np.float32)
    return np.asarray(steps[rng.integers(len(steps), size=shape, dtype=np.uint8)])


@dataclass
class Runs:
    sides: tuple[Side, Side]
    step: int
    batches: tuple[Batch, Batch]
    has_same_inputs: bool
    given: tuple[Weights, Weights]
    """The reference's weights, and the port's own."""
    pairing: Pairing
    tables: Mapping[str, str]
    attributes: tuple[Mapping[bool, list[Change]], ...] = ({}, {})
    """Each side's, as the step before left them."""
    copies: bool = True
    """Otherwise each side runs with its own weights."""
    pool: SharedDraws = field(default_factory=SharedDraws)
    unseeded: set[str] = field(default_factory=set)
    """The reference's outputs that the port does not have."""
    targets: set[str] = field(default_factory=set)
    """The reference's inputs that have turned out to be targets, whose gradients do not count."""
    links: dict[str, str] = field(default_factory=dict)
    _layouts: dict[str, Layout] = field(default_factory=dict)
    _outputs: dict[str, HostArray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        models = self.sides[0].model, self.sides[1].model
        self.weights = starts(models, self.pairing, self.tables, *self.given) if self.copies else self.given

    def one(self, side: int, how: How, keeping: Keeping | None = None) -> Outcome:
        seeds = self._port_seeds if side else self._reference_seeds
        parts = self.sides[side], self.weights[side], self.batches[side], self.step
        dtypes = {self._stored(each) for each in (0, 1)}
        common = dtypes.pop() if len(dtypes) == 1 else None
        return Pass(*parts, how, seeds, self.pool, keeping, common, self.attributes[side]).run()

    def both(self, how: How) -> Outcomes:
        if self.sides[0].model.has_shadow and not self.sides[1].model.has_shadow and not self.pool.draws:
            # Only a side with a shadow can be given draws, so the other one draws first.
            self.one(1, How(backward=False, input_gradients="marked", observes=True))
        self._layouts.clear()
        ours = self.one(0, how)
        self._outputs = {label: seen.array for label, seen in ours.outputs.items()}
        theirs = self.one(1, replace(how, keeps_real=False))
        self._link({label: seen.array for label, seen in theirs.outputs.items()})
        if theirs.finished_forward and (extra := set(ours.seeded) - set(self.links.values())):
            self.unseeded |= extra
            ours = self.one(0, how)
        return ours, theirs

    def _link(self, outputs: Mapping[str, HostArray]) -> None:
        self.links = link_outputs(self._outputs, outputs) if outputs else self.links
        for label, source in self.links.items() if outputs else ():
            ours, theirs = self._outputs[source], outputs[label]
            if label not in self._layouts and ours.size == theirs.size:
                # Inputs in another layout may give outputs in another one.
                if not self.has_same_inputs and ours.dtype.kind == "f":
                    self._layouts[label] = nearest_layout(ours, theirs) or Layout((ours.size,), (0,), theirs.shape)
                elif np.squeeze(ours).shape == np.squeeze(theirs).shape:
                    self._layouts[label] = Layout((ours.size,), (0,), theirs.shape)

    def _reference_seeds(self, outputs: Mapping[str, HostArray], live: list[str]) -> dict[str, HostArray]:
        return {label: seed_of(label, outputs[label].shape) for label in live if label not in self.unseeded}

    def _port_seeds(self, outputs: Mapping[str, HostArray], live: list[str]) -> dict[str, HostArray]:
        self._link(outputs)
        seeds = {}
        for label in (each for each in live if each in self.links):
            source, layout = self.links[label], self._layouts.get(label)
            seeds[label] = (
                layout.apply(seed_of(source, self._outputs[source].shape))
                if layout
                else seed_of(source, outputs[label].shape)
            )
        return seeds

    def traces(self, outcomes: Outcomes) -> Traces:
        ours, theirs = outcomes
        traces = self._trace(0, ours), self._trace(1, theirs)

        def add(name: str, kind: Kind, seen: tuple[Measured | None, Measured | None]) -> None:
            for trace, each in zip(traces, seen, strict=True):
                trace.quantities[name] = (
                    Quantity(kind, each.shadow, each.error, each.value) if each else Quantity(kind, None)
                )

        for label, source in self.links.items() if theirs.outputs else ():
            add(f"output{label}", "output", (ours.outputs[source], theirs.outputs[label]))
            if (layout := self._layouts.get(label)) and theirs.outputs[label].array.shape == layout.shape:
                shadow = layout.undo(theirs.outputs[label].array, ours.outputs[source].array.shape)
                traces[1].quantities[f"output{label}"].shadow = shadow
        if ours.loss and theirs.loss:
            add("loss", "loss", (ours.loss, theirs.loss))
            if ours.loss.array.size == theirs.loss.array.size:
                traces[1].quantities["loss"].shadow = theirs.loss.array.reshape(ours.loss.array.shape)
        for source, label, layout in self.compared_inputs(outcomes):
            if source in ours.gradients or label in theirs.gradients:
                add(f"{source}.grad", "gradient", (ours.gradients.get(source), theirs.gradients.get(label)))
            if layout and label in theirs.gradients:
                shape = self.batches[0].tensors[source].values.shape
                traces[1].quantities[f"{source}.grad"].shadow = layout.undo(theirs.gradients[label].array, shape)
        for pair in comparable(self.pairing) if self.copies else ():
            _add_pair(traces, f"{pair.port}.grad", "gradient", pair, (ours.gradients, theirs.gradients))
        for pair in self.pairing.pairs if self.copies and theirs.finished_forward else ():
            if pair.port.weight.name not in self.pairing.kept and (state := self._state(pair, outcomes)):
                _add_pair(traces, str(pair.port), "buffer", pair, state)
        return traces

    def _state(self, pair: Pair, outcomes: Outcomes) -> tuple[Mapping[str, Measured], ...]:
        """Of a buffer, or of a weight that a pass has moved, such as a momentum encoder's or a clipped one."""
        names = pair.reference.weight.name, pair.port.weight.name
        if pair.reference.weight.is_buffer:
            return tuple(each.buffers for each in outcomes) if names[1] in outcomes[1].buffers else ()
        sides = list(zip(names, outcomes, self.weights, strict=True))
        if all(
            name not in each.buffers or np.array_equal(each.buffers[name].array, start[name], equal_nan=True)
            for name, each, start in sides
        ):
            return ()
        return tuple(
            {name: each.buffers.get(name) or Measured(start[name].astype(np.float64))} for name, each, start in sides
        )

    def compared_inputs(self, outcomes: Outcomes) -> list[tuple[str, str, Layout | None]]:
        """The labels on each side of those whose gradients are compared, and how the port's values lie."""
        ours, theirs = (
            {label: batch.tensors[label] for label in each.inputs}
            for batch, each in zip(self.batches, outcomes, strict=True)
        )
        if self.has_same_inputs:
            return [(label, label, None) for label in ours if label in theirs and label not in self.targets]
        links = list(linked(ours, theirs))
        # An input that is computed from another takes a share of that one's gradient.
        return [each for each in links if each[0] not in self.targets] if len(links) == len(ours) == len(theirs) else []

    def _trace(self, side: int, outcome: Outcome) -> Trace:
        model = self.sides[side].model
        return Trace(
            model.framework, self.dtype(side, outcome), {}, outcome.values, outcome.gaps, self.sides[side].layers
        )

    def dtype(self, side: int, outcome: Outcome) -> str:
        return narrowest([self._stored(side), *outcome.dtypes])

    def _stored(self, side: int) -> str:
        weights = [each.dtype for each in self.sides[side].model.weights.values() if not each.is_buffer]
        return narrowest(weights or [given.dtype for given in self.batches[side].inputs.values()])


def _add_pair(traces: Traces, name: str, kind: Kind, pair: Pair, seen: tuple[Mapping[str, Measured], ...]) -> None:
    pieces: tuple[Piece, Piece] = pair.reference, pair.port
    found = [each.get(piece.weight.name) for piece, each in zip(pieces, seen, strict=True)]
    for trace, piece, unit, each in zip(traces, pieces, pair.match, found, strict=True) if any(found) else ():
        quantity = Quantity(kind, None, layer=unit.layer.path)
        if each:
            quantity.shadow, quantity.value = each.array, each.value
            if each.array.shape == piece.weight.shape:
                quantity.shadow = piece.take(each.array).reshape(pair.reference.shape)
            quantity.error = each.error * (quantity.shadow.size / max(each.array.size, 1)) ** 0.5
        trace.quantities[name] = quantity
