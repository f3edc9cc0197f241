"""The usual way to compare two trainings, for the scorecard to stand beside: `allclose` on the final results."""

import collections
import warnings

import numpy as np

from harness.adapter import Adapter, Case
from harness.adapter.driver import Driver, FrameworkError
from harness.adapter.registry import load_adapter
from harness.case.load import build_case
from harness.case.model import Origin
from harness.ops.arrays import HostArray
from harness.ops.dtypes import widened
from harness.verdict.comparisons import REFERENCE
from harness.verdict.fingerprints import outcome

TOLERANCES = (1e-3, 1e-5)
"""Each is used as both rtol and atol."""


def _finals(case: Case, adapter: Adapter) -> list[HostArray]:
    """The last loss and the weights. A case that does not train has its gradients instead."""
    (last,) = collections.deque(Driver(case, adapter, "cpu").steps(recorded=False), maxlen=1)
    results = [array for path, array in outcome(case, last) if not (case.optimizers and path.endswith(".grad"))]
    return [np.zeros(()) if array is None else widened(array) for array in results]


def allclose_alarms(case: Case, adapter: Adapter) -> list[bool]:
    """For each tolerance, whether the adapter ends apart from the project's own dygraph executor."""
    # This runs outside the workers, which keep a framework's advice to themselves.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        expected = _finals(case, load_adapter(REFERENCE))
        try:
            pairs = list(zip(_finals(case, adapter), expected, strict=True))
            return [
                not all(np.allclose(got, due, tolerance, tolerance, equal_nan=True) for got, due in pairs)
                for tolerance in TOLERANCES
            ]
        except (FrameworkError, ValueError):
            return [True] * len(TOLERANCES)


def allclose_alarms_of(origin: Origin, adapter: str) -> list[bool]:
    """The same, from what can be sent to another process."""
    return allclose_alarms(build_case(origin), load_adapter(adapter))
