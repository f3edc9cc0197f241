"""The whole comparison of two models, step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.adapter.models import Optimizer
from harness.compare.pairing import Stated, pair_units
from harness.compare.units import units_of
from harness.errors import InputError
from harness.ops.arrays import HostArray
from harness.results import Finding, Phase

from . import structure
from .findings import StepFindings
from .functions import excuse
from .links import link_layers, link_outputs, stateless_layers
from .passes import Batch, Pass, Side, Trace
from .plain import compiled_findings, float32_findings
from .replay import Wiring
from .search import Outcome, Search
from .survey import Surveyed, require_repeatable, survey
from .tape import Tape
from .updates import Updates
from .wording import listed, node_name


@dataclass(frozen=True)
class Request:
    """Each pair holds the reference's, then the port's."""

    models: tuple[Any, Any]
    batches: Sequence[tuple[Batch, Batch]]
    steps: int
    losses: tuple[Any, Any] = (None, None)
    optimizers: tuple[Any, Any] | None = None
    training: bool | None = None
    pairs: Stated = field(default_factory=dict)
    copy_weights: bool = True
    excuses: bool = False
    """Where a function shows a recorded difference, the model goes on with the catalogue's maths."""


class Comparison:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.notes: list[str] = []
        self.losses: list[float] = []
        self.worst_ratio = 0.0
        self.could_excuse = False
        """A step differed in which a function showed a recorded difference."""
        self.converted: dict[str, HostArray] = {}
        """The port's weights at the start of the first step."""
        ours, theirs = (
            survey(name, model, loss, request.training, batch, request.excuses)
            for name, model, loss, batch in zip(
                ("reference", "port"), request.models, request.losses, request.batches[0], strict=True
            )
        )
        self.reference, self.port = self._widest(ours), self._widest(theirs)
        self.dtype = min(self.reference.side.model.dtype, self.port.side.model.dtype)
        self._narrow = ours["float32"].side, theirs["float32"].side
        self._check_reference()
        self._surveys = self.reference.trace, self.port.trace
        units = [
            units_of(each.side.model.layers, [call.layer.path for call in each.trace.calls])
            for each in (self.reference, self.port)
        ]
        self.pairing = pair_units(units[0], units[1], request.pairs)
        kept = structure.own_tables(self.pairing, self.reference.weights, self.port.weights)
        self.pairing = replace(self.pairing, kept=kept | structure.unlike_constants(self.reference, self.port))
        self._wiring = Wiring(
            {},
            stateless_layers(self.port.trace),
            link_outputs(*self._surveys),
            all(one is other for one, other in request.batches),
        )
        self._weights = self.reference.weights
        self._doubts_pairing = True
        self._note_what_is_left_out()

    def _widest(self, surveyed: dict[str, Surveyed]) -> Surveyed:
        wide, narrow = surveyed["float64"], surveyed["float32"]
        if wide.progress >= narrow.progress:
            return wide
        reason = f"in float64 the {wide.side.name} raises {_said(wide.trace)}"
        self._note(f"compared in float32, which is less sharp: {reason}")
        return narrow

    def _note(self, note: str) -> None:
        self.notes += [note] * (note not in self.notes)

    def _check_reference(self) -> None:
        trace = self.reference.trace
        if not trace.finished_forward or (trace.error is not None and self.request.optimizers):
            raise InputError(f"the reference cannot run on these inputs: {_said(trace)}") from trace.error
        if not trace.outputs:
            raise InputError("the reference returns no tensor")
        if all(value.dtype.kind == "f" and np.isnan(value).all() for value in trace.outputs.values()):
            raise InputError("the reference gives only NaN on these inputs, so there is nothing to compare")
        if trace.error is not None:
            self._note(f"gradients were not compared: the reference's backward pass raises {_said(trace)}")
            for side in (self.reference.side, self.port.side, *self._narrow):
                side.has_backward = False

    def _note_what_is_left_out(self) -> None:
        if any(trace.dropouts for trace in self._surveys):
            self._note("dropout was switched off on both sides; its rates and places were compared instead")
        if any(trace.draws for trace in self._surveys):
            self._note("both sides were given the same random draws, in the order in which they ask for them")
        if kept := sorted(self.pairing.kept):
            self._note(f"the port computes its own {listed(kept)}, with other values than the reference's")
        used = list(self._wiring.outputs.values()), list(self._wiring.outputs)
        for each, positions in zip((self.reference, self.port), used, strict=True):
            if extra := [f"output{label}" for index, label in enumerate(each.trace.outputs) if index not in positions]:
                self._note(f"not compared, as the other side has none: the {each.side.name}'s {listed(extra)}")

    def findings(self) -> Iterator[Finding]:
        """Raises `UnsupportedError` if a model is random in a way that cannot be aligned."""
        for each, batch in zip((self.reference, self.port), self.request.batches[0], strict=True):
            require_repeatable(each, batch)
        given = self.request.optimizers
        updates = given and Updates(*map(_optimizer, (self.reference.side, self.port.side), given))
        for step in range(self.request.steps):
            search, outcome = self._search(step)
            found = list(self._step_findings(step, search, outcome))
            yield from found
            if outcome.replay.trace.error is not None:
                yield _fault(step, outcome.replay.trace)
                return
            if updates and any(finding.variant == "unpaired" for finding in found):
                self._note("training is compared once every weight is paired")
                return
            self._weights = self._weights | search.tape.trace.buffers
            if updates:
                yield from updates.step(step, search)
                self._weights |= updates.weights
                if not all(np.isfinite(value).all() for value in updates.weights.values()):
                    self._note(f"stopped after step {step}, which left the reference with weights that are not finite")
                    return

    def _search(self, step: int) -> tuple[Search, Outcome]:
        ours, theirs = self.request.batches[step % len(self.request.batches)]
        linked = set(link_layers(*self._surveys, self.pairing.matches).values())
        stateless = stateless_layers(self.reference.trace)
        seeded = list(self._wiring.outputs.values())
        tape = Tape(self.reference.side, self._weights, ours, linked, stateless, seeded, self.dtype == "float64")
        tape.record()
        if tape.trace.error is not None:
            raise InputError(f"the reference fails at step {step}: {_said(tape.trace)}") from tape.trace.error
        paired = {
            pair.reference.weight.name for pair in self.pairing.pairs if pair.port.weight.name not in self.pairing.kept
        }
        tables = [name for name, weight in tape.side.model.weights.items() if weight.is_buffer and name not in paired]
        if not (tape.is_float64 and tape.measure_float32(self._narrow[0], tables)):
            tape.measure_nudges(tables)
        search = Search(tape, self.port.side, theirs, self.port.weights, self._surveys, self.pairing, self._wiring)
        outcome = search.run(self._doubts_pairing)
        # Weights that start out equal are told apart by their gradients, or else once they have been trained.
        self._doubts_pairing = step == 0 and not outcome.judged_gradients
        self.pairing = search.pairing
        self.notes += search.notes
        self.converted = self.converted or search.weights
        if outcome.replay.trace.loss is not None:
            self.losses.append(outcome.replay.trace.loss)
        agreed = [seen.ratio for seen in outcome.replay.observations.values() if not seen.differs]
        self.worst_ratio = max([self.worst_ratio, *agreed])
        if not self.request.excuses and not outcome.is_clean:
            runs = (tape.side, self._weights, ours), (search.port, search.weights, theirs)
            self.could_excuse = self.could_excuse or any(
                Pass(replace(side, excuser=excuse)).run(weights, batch, backward=False).excuses
                for side, weights, batch in runs
            )
        if not outcome.judged_gradients:
            self._note("gradients are compared once the forward pass agrees")
        return search, outcome

    def _step_findings(self, step: int, search: Search, outcome: Outcome) -> Iterator[Finding]:
        found = StepFindings(step, search, outcome)
        if step == 0:
            yield from structure.unpaired(self.pairing, self._surveys, self.notes)
            if not self.request.copy_weights:
                yield from structure.unequal_weights(self.pairing, self._weights, self.port.weights)
        yield from found.forward()
        if step == 0 and search.tape.is_float64 and outcome.replay.trace.finished_forward and not outcome.forward:
            yield from float32_findings(search, outcome, self._narrow)
        yield from found.state()
        if step == 0:
            yield from structure.tied_or_frozen(self.pairing)
        yield from found.backward()
        runs = (self._weights, search.tape.batch), (search.weights, search.batch)
        for side, (weights, batch) in zip(self._narrow, runs, strict=True):
            if side.model.is_compiled and outcome.replay.trace.error is None:
                yield from compiled_findings(step, replace(side, excuser=None), weights, batch, self._note)


def _optimizer(side: Side, given: Any) -> Optimizer:
    try:
        return side.model.optimizer(given)
    except Exception as error:
        raise InputError(f"cannot make the {side.name}'s optimizer from its model: {error}") from error


def _said(trace: Trace) -> str:
    place = f" in {node_name(trace.failed_in.layer)}" if trace.failed_in else ""
    return f"{type(trace.error).__name__}{place}: {' '.join(str(trace.error).split())[:400]}"


def _fault(step: int, trace: Trace) -> Finding:
    node = node_name(trace.failed_in.layer) if trace.failed_in else "model"
    phase: Phase = "backward" if trace.finished_forward else "forward"
    message = f"The port's {phase} pass raises {_said(trace).rstrip('.')}"
    return Finding(step=step, node=node, op="model", phase=phase, tensor=node, check="fault", message=message)
