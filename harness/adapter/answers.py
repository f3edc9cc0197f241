"""Checks that an adapter's answers have the protocol's form. Their values are the referee's to judge."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import JsonValue, TypeAdapter, ValidationError

from harness.case.model import Case
from harness.case.training import Stage, Step
from harness.graph import Record, Trace
from harness.graph.nodes import free_inputs, needed_for, weights_of
from harness.ops import SparseRows
from harness.ops.arrays import HostArray

from .job import Job
from .protocol import Adapter, Trainer
from .registry import BrokenAdapterError

_FLAGS = TypeAdapter(dict[str, JsonValue])


class Answers:
    """Each method raises `BrokenAdapterError` for a malformed answer.

    What an adapter leaves out of the least that it owes could not be judged, and must not pass.
    One object serves one case.
    """

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._needs: dict[tuple[str, ...], tuple[tuple[str, ...], tuple[str, ...]]] = {}

    def version(self) -> str:
        try:
            version = self._adapter.version()
        except Exception as error:
            raise self._broken(f"version() raised {type(error).__name__}: {error}") from error
        self._require_type("version()", version, str)
        return version

    def prepare(self, case: Case, device: str) -> dict[str, JsonValue]:
        flags = self._adapter.prepare(case, device)
        try:
            return _FLAGS.validate_python(flags)
        except ValidationError:
            raise self._broken(f"prepare() gave {flags!r:.80}, not a dict that JSON can hold") from None

    def start(self, job: Job) -> Trainer:
        try:
            trainer = self._adapter.start(job)
        except TypeError as error:
            # Python has no narrower error for a trainer that lacks a method.
            if "abstract class" in str(error):
                raise self._broken(f"start() raised TypeError: {error}") from error
            raise
        self._require_type("start()", trainer, Trainer)
        return trainer

    def weights(self, trainer: Trainer, case: Case, stage: Stage) -> dict[str, HostArray]:
        weights = trainer.weights()
        self._require_arrays("weights()", weights)
        losses = tuple(objective.loss for objective in stage.objectives)
        self._require_paths("weights()", weights, self._needed_for(case, losses)[1])
        return weights

    def require_record(self, record: Record, job: Job, step: Step) -> None:
        self._require_type("step()", record, Record)
        self._require_type("Record.places", record.places, list)
        if len(record.places) != job.stage.places:
            raise self._broken(f"step() gave {len(record.places)} traces for {job.stage.places} places")
        case, outputs = job.case, job.outputs(step.objective)
        inputs, weights = self._needed_for(case, outputs[:1])
        for trace in record.places:
            self._require_type("Record.places[i]", trace, Trace)
            self._require_arrays("Trace.values", trace.values)
            self._require_arrays("Trace.gradients", trace.gradients, gradients=True)
            self._require_paths("Trace.values", trace.values, outputs)
            asking = (name for name in inputs if case.inputs[name].requires_grad)
            self._require_paths("Trace.gradients", trace.gradients, asking)
        self._require_arrays("Record.gradients", record.gradients, gradients=True)
        self._require_paths("Record.gradients", record.gradients, filter(step.trainable.__contains__, weights))
        if strangers := [path for path in record.gradients if path not in case.weights]:
            raise self._broken(f"Record.gradients has {strangers[0]!r}, which is not a parameter of the case")
        self._require_arrays("Record.clipped", record.clipped, gradients=True)
        self._require_type("Record.optimizer_state", record.optimizer_state, Mapping)
        for path, state in record.optimizer_state.items():
            self._require_arrays(f"Record.optimizer_state[{path!r}]", state, gradients=True)

    def _needed_for(self, case: Case, outputs: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The inputs and the weights. They are the same at every step."""
        if outputs not in self._needs:
            used = needed_for(case.model, outputs)
            self._needs[outputs] = free_inputs(used), weights_of(used)
        return self._needs[outputs]

    def _require_paths(self, what: str, given: Mapping[str, object], needed: Iterable[str]) -> None:
        if missing := [path for path in needed if path not in given]:
            raise self._broken(f"{what} lacks {', '.join(missing)}")

    def _require_arrays(self, what: str, arrays: Mapping[str, object], *, gradients: bool = False) -> None:
        self._require_type(what, arrays, Mapping)
        for path, array in arrays.items():
            if gradients and array is None:
                continue
            for part in (array.rows, array.values) if gradients and isinstance(array, SparseRows) else (array,):
                if not isinstance(part, np.ndarray | np.generic) or part.dtype.kind in "OSU":
                    raise self._broken(f"{what}[{path!r}] is {_kind_of(part)}, not a NumPy array of numbers")

    def _require_type(self, what: str, answer: object, wanted: type) -> None:
        if not isinstance(answer, wanted):
            raise self._broken(f"{what} gave {_kind_of(answer)}, not a {wanted.__name__}")

    def _broken(self, problem: str) -> BrokenAdapterError:
        return BrokenAdapterError(self._adapter.name, self._adapter.package, problem)


def _kind_of(value: object) -> str:
    if value is None:
        return "None"
    return f"a {type(value).__module__}.{type(value).__qualname__}".replace("builtins.", "")
