"""A whole run: its cells, its cases and how it was made."""

from pydantic import Field, JsonValue

from .base import JsonModel
from .cell import Result

FORMAT = 2
"""Format 1 lacks the status `unjudged` and some optional fields, so it reads as it is."""


class CaseInfo(JsonModel):
    """What a report shows of a case, stored once for all of its cells."""

    description: str = ""
    tags: list[str] = Field(default_factory=list)
    path: str = ""
    hash: str = ""
    seed: int = 0
    dtype: str = "float32"
    ops: list[str] = Field(default_factory=list)
    optimizers: list[str] = Field(default_factory=list)
    schedules: list[str] = Field(default_factory=list)
    clips: list[str] = Field(default_factory=list)
    """Both are named as in `Run.catalogue`: `schedule_linear`, `clip_norm`."""
    source: str = ""
    expect: list[str] = Field(default_factory=list)
    """The tensors whose values the case states."""
    loosen: dict[str, float] = Field(default_factory=dict)
    """The factor by which the case widens each tensor's allowance."""

    @property
    def uses(self) -> list[str]:
        return [*self.ops, *self.optimizers, *self.schedules, *self.clips]


class Shard(JsonModel):
    index: int
    """Counts from 1."""
    count: int
    selection: str | None = None
    """A hash of the cells of all shards together. Shards of one run have the same."""


class Run(JsonModel):
    format: int = FORMAT
    started: str | None = None
    """ISO 8601, in UTC."""
    complete: bool = True
    """False if the run was interrupted, or a shard is missing."""
    strict: bool = False
    shard: Shard | None = None
    environment: dict[str, JsonValue] = Field(default_factory=dict)
    adapters: list[str] = Field(default_factory=list)
    """The adapters that were asked for, in order."""
    required: list[str] = Field(default_factory=list)
    """The adapters, devices, `adapter/device` pairs and ports that were asked for by name, so must not be missing."""
    unexercised: list[str] = Field(default_factory=list)
    """Of a conformance run: the declared ops and optimizers that no case judged to its end, or not in every part."""
    barely_exercised: list[str] = Field(default_factory=list)
    """Of a conformance run: those for which too few of the generated cases were judged."""
    catalogue: list[str] = Field(default_factory=list)
    """Every op, optimizer, schedule and clip that the harness knows, so that coverage can show the untested ones."""
    cases: dict[str, CaseInfo] = Field(default_factory=dict)
    results: list[Result] = Field(default_factory=list)
