"""Recorded differences between frameworks: recognising one, stepping round it, and whether it raises."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from harness import ops
from harness.adapter.models import Model, Settings, StandIn
from harness.audit.recorded import check_allowed
from harness.compare.findings import node_name
from harness.compare.maths import distance, norm
from harness.known.difference import Difference
from harness.known.matching import Symptoms, Use, has_symptoms, is_about_use
from harness.known.record import KnownDifferences
from harness.ops.arrays import HostArray
from harness.ops.definition import Definition, Variant
from harness.ops.dtypes import FLOAT32
from harness.results import Finding, Phase

from .layers import LayerObserver

_Definition = TypeVar("_Definition", bound=Definition)
_CLOSE = 64 * FLOAT32.unit


@cache
def _shipped() -> KnownDifferences:
    return KnownDifferences.load()


class RecordedDifferences:
    def __init__(self, files: Collection[Path], allowed: Collection[str]) -> None:
        self.known = KnownDifferences.load(files) if files else _shipped()
        self._allowed = allowed
        check_allowed(self.known, allowed)

    def entry(self, model: Model, phase: Phase, use: Use, variant: str) -> Difference | None:
        entries = (
            each for each in self.known.differences if each.is_about(model.framework, model.version, model.device)
        )
        seen = Symptoms(phase, [variant])
        return next((each for each in entries if has_symptoms(each, seen) and is_about_use(each, use)), None)

    def label(self, finding: Finding, entry: Difference, model: Model) -> Finding:
        """It is known if it is allowed or changes only a buffer. Otherwise it says what to do."""
        if entry.id in self._allowed or finding.phase == "state":
            finding.known = self.known.label(entry, model.version)
        else:
            way = entry.workaround or f"Write {finding.op} out with other ops to avoid it."
            finding.message += (
                f" This is the recorded difference {entry.id}: {' '.join(entry.reason.split())} {way}"
                f" allow=[{entry.id!r}] accepts it."
            )
        return finding


def fitting_variants(
    definition: _Definition, compute: Callable[[_Definition], HostArray], wanted: HostArray, allowance: float
) -> Iterator[Variant]:
    for variant in definition.variants():
        try:
            if distance(compute(definition.varied(variant)), wanted) <= allowance:
                yield variant
        except (ValueError, TypeError, IndexError, KeyError):
            continue  # It was used in a way that the variant does not cover.


@dataclass(frozen=True)
class Excuse:
    """A call whose result a recorded variant reproduces, and the op's own maths does not."""

    node: str
    op: str
    variant: Variant
    entry: Difference


class Excuses:
    """Takes recorded differences out of the functions that a model calls, so that they hide no slip."""

    def __init__(self, record: RecordedDifferences, model: Model, layers: LayerObserver) -> None:
        self._record, self._model, self._layers = record, model, layers
        self.found: list[Excuse] = []

    def stand_in(
        self, op_name: str, settings: Settings, operands: Mapping[str, HostArray], output: HostArray
    ) -> StandIn | None:
        kind, arrays = ops.OPS[op_name], dict(operands)
        inputs = [arrays.pop(name) for name in kind.inputs + kind.optional_inputs if name in arrays]

        def compute(op: ops.Op) -> HostArray:
            return np.asarray(op.forward(ops.Call(needs=operands), *inputs, **arrays))

        if (op := kind.from_settings(settings)) is None:
            return None
        call = ops.Call(needs=operands)
        try:
            call.output = plain = np.asarray(op.forward(call, *inputs, **arrays))
        except (ValueError, TypeError, IndexError):
            return None  # The function was used in a way that the op does not cover.
        allowance = _CLOSE * norm(plain)
        for variant in fitting_variants(op, compute, output, allowance) if distance(output, plain) > allowance else ():
            if entry := self._record.entry(self._model, "forward", Use(op.name, op.arguments), variant.key):
                self.found.append(Excuse(node_name(self._layers.current.path), op.name, variant, entry))
                return StandIn(plain, partial(_backward, op, call, inputs, arrays))
        return None


def _backward(
    op: ops.Op, call: ops.Call, inputs: list[HostArray], weights: dict[str, HostArray], gradient: HostArray
) -> Mapping[str, HostArray]:
    return op.backward(call, gradient, *inputs, **weights)
