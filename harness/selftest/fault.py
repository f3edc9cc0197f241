"""A planted fault, and what the referee makes of it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from harness.adapter import Adapter, Case
from harness.case.load import build_case, load_cases
from harness.results import Finding, Phase
from harness.verdict import judge


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    case: Path
    variant: int
    step: int
    node: str
    phase: Phase
    causes: tuple[str, ...]
    """The keys that describe it rightly. A fault with none can never count as named."""
    sized: bool
    """Whether it has a relative size. The others are what they are."""
    adapter: Callable[[float], Adapter]

    def case_in(self, dtype: str) -> Case:
        origin = load_cases(self.case)[self.variant].origin
        return build_case(dataclasses.replace(origin, document=origin.document | {"dtype": dtype}))


@dataclass(frozen=True)
class Catch:
    fault: Fault
    findings: list[Finding]

    @property
    def placed(self) -> bool:
        """Whether the first finding has the right step, node and phase."""
        due = (self.fault.step, self.fault.node, self.fault.phase)
        return any((first.step, first.node, first.phase) == due for first in self.findings[:1])

    @property
    def named(self) -> bool:
        return self.placed and self.findings[0].variant in self.fault.causes


def planted_faults() -> list[Fault]:
    return [fault for entry in entry_points(group="parity_harness.faults") for fault in entry.load()]


def plant(fault: Fault, size: float, dtype: str = "float32") -> Catch:
    return Catch(fault, judge(fault.case_in(dtype), fault.adapter(size)).findings)
