"""Scores the referee on planted faults."""

from dataclasses import dataclass

from harness.adapter.faults import Fault

from .fault import Catch, plant
from .finals import allclose_alarms

REQUIRED_SIZE = 1e-4
"""A fault of this relative size in float32 must be caught."""
_LADDERS = {"float32": (1e-5, 1e-6), "float64": (1e-7, 1e-9, 1e-11)}


@dataclass(frozen=True)
class FaultScore:
    catch: Catch
    """At the required size."""
    allclose: list[bool]
    smallest: dict[str, float | None]
    """By dtype: the smallest size down to which every size tried was caught and placed."""


def score_fault(fault: Fault, ladder: bool) -> FaultScore:
    catch = plant(fault, REQUIRED_SIZE)
    smallest: dict[str, float | None] = {}
    for dtype, sizes in _LADDERS.items() if ladder and fault.sized else ():
        smallest[dtype] = REQUIRED_SIZE if dtype == "float32" and catch.placed else None
        for size in sizes:
            if not plant(fault, size, dtype).placed:
                break
            smallest[dtype] = size
    return FaultScore(catch, allclose_alarms(fault.case_in("float32"), fault.adapter(REQUIRED_SIZE)), smallest)
