"""How a framework departs from an op's own maths, and the recorded difference that excuses it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from harness.adapter.models import Model, Settings, StandIn
from harness.ops.arrays import HostArray
from harness.ops.definition import Definition
from harness.results import Known


@dataclass(frozen=True)
class Departure:
    """One side computes the catalogue's maths, and the other this variant of it."""

    definition: Definition
    key: str
    cause: str
    is_port: bool
    needing: frozenset[str] = frozenset()
    """The operands that need a gradient."""


@dataclass(frozen=True)
class Excuse:
    """A call whose result a recorded variant reproduces, and the op's own maths does not."""

    departure: Departure
    known: Known


Excuser: TypeAlias = Callable[[Model, str, Settings, Mapping[str, HostArray], HostArray], tuple[Excuse, StandIn] | None]
