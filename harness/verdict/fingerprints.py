"""Small stand-ins for a run's tensors, by which runs are compared without keeping them."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from harness.adapter import Case
from harness.adapter.driver import CaseStep
from harness.case.sources import seeded
from harness.ops.arrays import HostArray
from harness.ops.dtypes import widened
from harness.ops.sparse import SparseRows

_SKETCH_SIZE = 32


def outcome(case: Case, case_step: CaseStep) -> Iterator[tuple[str, HostArray | None]]:
    """What every run shows of a step, recorded or not, in the order in which it is computed."""
    yield from ((case_step.loss, trace.values[case_step.loss]) for trace in case_step.record.places)
    for path in reversed(case_step.stage.parameters):
        grad = case_step.record.gradients.get(path)
        yield f"{path}.grad", grad.dense() if isinstance(grad, SparseRows) else grad
    for name, given in case.inputs.items():
        if given.requires_grad:
            yield from ((f"{name}.grad", trace.gradients.get(name)) for trace in case_step.record.places)
    yield from ((path, case_step.after.get(path)) for path in case.weights)


class Digest(NamedTuple):
    values: bytes
    layout: int
    """Of the shapes and dtypes, in which the same bytes would be other tensors."""


def digest(case: Case, case_step: CaseStep) -> Digest:
    hashed, layouts = hashlib.sha256(), []
    for _, array in outcome(case, case_step):
        hashed.update(b"-" if array is None else np.ascontiguousarray(array).view(np.uint8).data)
        layouts.append(None if array is None else (array.shape, array.dtype))
    return Digest(hashed.digest()[:16], hash(tuple(layouts)))


def sketch(parameters: Mapping[str, HostArray]) -> list[float]:
    """A count sketch: each element goes to one of a few sums, with a sign that its path fixes."""
    sums = np.zeros(_SKETCH_SIZE)
    for path, values in parameters.items():
        lots = seeded(0, path).integers(0, 2 * _SKETCH_SIZE, values.size, dtype=np.uint8)
        signed = np.bincount(lots, widened(values).ravel(), 2 * _SKETCH_SIZE)
        sums += signed[:_SKETCH_SIZE] - signed[_SKETCH_SIZE:]
    return sums.tolist() if parameters else []
