"""Scores the referee on faults of half-precision kernels, beside the framework's own comparison of two tensors."""

from contextlib import closing
from dataclasses import dataclass

from harness.adapter import Adapter, Case
from harness.adapter.driver import Driver
from harness.adapter.faults import Fault
from harness.adapter.registry import load_adapter
from harness.ops.arrays import Array

from .fault import Catch, plant
from .sensitivity import REQUIRED_SIZE


@dataclass(frozen=True)
class HalfScore:
    catch: Catch
    precision: str
    is_caught_by_assert_close: bool
    """Given the very tensor that is wrong, and what the right kernel makes of the same inputs."""


def score_half_fault(fault: Fault) -> HalfScore:
    assert fault.half
    case, faulty = fault.case_in("float32"), fault.adapter(REQUIRED_SIZE)
    got, right = (_first(case, adapter, fault.half.tensor) for adapter in (faulty, load_adapter(faulty.name)))
    precision = f"autocast to {case.autocast}" if case.autocast else case.dtype
    return HalfScore(plant(fault, REQUIRED_SIZE), precision, not fault.half.is_close(got, right))


def _first(case: Case, adapter: Adapter, tensor: str) -> Array:
    with closing(Driver(case, adapter, "cpu").steps(recorded=True)) as steps:
        return next(steps).tensor(tensor)
