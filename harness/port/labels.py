"""Give a finding the cause that the catalogue found, and its recorded difference if it has one."""

from harness.results import Finding

from .framework import Model
from .variants import Departure


def label(finding: Finding, departure: Departure | None, models: tuple[Model, Model]) -> bool:
    """Whether the departure became the cause. It gives way to a difference of settings, unless it is known."""
    if departure is None:
        return False
    known = None
    if known is None and finding.cause is not None:
        return False
    side = "port" if departure.is_port else "reference"
    finding.cause = f"in the {side}, {departure.variant.cause}"
    finding.variant, finding.known = departure.variant.key, known
    return True
