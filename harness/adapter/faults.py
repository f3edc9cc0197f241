"""Faults that an adapter plants in its framework, by which `parity selftest` scores the referee.

A list of them is registered under the entry-point group `parity_harness.faults`.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.case.load import build_case, load_cases, shipped_suite
from harness.case.model import Case
from harness.ops.arrays import HostArray
from harness.results import Phase

from .job import Job
from .protocol import Adapter

__all__ = ["Fault", "InHalf", "edited_job", "shipped_suite"]


@dataclass(frozen=True)
class InHalf:
    """What a fault of a half-precision kernel adds."""

    keys: Mapping[str, Any]
    """They replace the case's own. `dtype` or `autocast` is among them."""
    tensor: str
    """The first that it spoils."""
    is_close: Callable[[HostArray, HostArray], bool]
    """The framework's own comparison of that tensor with the right one."""


@dataclass(frozen=True)
class Fault:
    """A faulty adapter, a case that shows the fault, and where the first finding is due."""

    name: str
    kind: str
    case: Path
    variant: int
    """The position among the cases of the file's `matrix`."""
    step: int
    node: str
    phase: Phase
    causes: tuple[str, ...]
    """The keys that describe it rightly. A fault with none can never count as named."""
    sized: bool
    """Whether it has a relative size. The others are what they are."""
    adapter: Callable[[float], Adapter]
    """Makes the adapter, given the fault's size."""
    half: InHalf | None = None

    def case_in(self, dtype: str) -> Case:
        origin = load_cases(self.case)[self.variant].origin
        keys = {"dtype": dtype, **(self.half.keys if self.half else {})}
        return build_case(dataclasses.replace(origin, document=origin.document | keys))


def edited_job(job: Job, edit: Callable[[dict[str, Any]], None]) -> Job:
    """The same job for another model: `edit` changes a copy of the case file's contents in place."""
    document = copy.deepcopy(job.case.origin.document)
    edit(document)
    case = build_case(dataclasses.replace(job.case.origin, document=document))
    stage = case.stages[job.case.stages.index(job.stage)]
    return dataclasses.replace(job, case=case.in_float64() if job.case.dtype == "float64" else case, stage=stage)
