"""A planted fault, and what the referee makes of it."""

from dataclasses import dataclass
from importlib.metadata import entry_points

from harness.adapter.faults import Fault
from harness.results import Finding
from harness.verdict import judge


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
