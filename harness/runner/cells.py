"""The unit of work: a case on an adapter and a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.case.model import Origin
from harness.results import CaseInfo, Result, Status

from .targets import Target


@dataclass(frozen=True, eq=False)
class Cell:
    """It holds the case's origin and not its data, so that any number can wait."""

    origin: Origin
    case_hash: str
    target: Target
    device: str
    nudge: bool = False
    ops: Sequence[str] = ()

    @property
    def identity(self) -> tuple[str, str, str]:
        """As `Result.cell`."""
        return self.origin.name, self.target.label, self.device

    def request(self) -> dict[str, Any]:
        origin = self.origin
        return {
            "name": origin.name,
            "document": origin.document,
            "path": str(origin.path.absolute()),
            "data_dir": origin.data_dir and str(origin.data_dir.absolute()),
            "choice": dict(origin.choice),
            "hash": self.case_hash,
            "adapter": self.target.adapter.name,
            "device": self.device,
            "nudge": self.nudge,
        }

    def result(self, status: Status, reason: str) -> Result:
        case, adapter, device = self.identity
        return Result(case=case, adapter=adapter, device=device, status=status, reason=reason)


def cells_of(
    origin: Origin, info: CaseInfo, targets: Sequence[Target], device: str, *, nudge: bool = True
) -> list[Cell]:
    """A case's row. The nudge gives a scale to the drift between adapters, so the first of several takes it."""
    present = [target for target in targets if not target.missing]
    first = present[0] if len(present) > 1 else None
    return [Cell(origin, info.hash, target, device, nudge and target is first, info.ops) for target in targets]
