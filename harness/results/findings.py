"""What was found wrong, and what is only worth a remark."""

from typing import Literal

from pydantic import Field

from .base import JsonModel, Phase

Check = Literal["audit", "expect", "plain", "twin", "comparison", "fault", "maths", "precision"]
"""What noticed a finding: the referee, the case's `expect`, the run without recording, the executor
that must agree bit for bit, the case's `compare`, or a crash, timeout or exception. Between two programs:
their shadows differ, or one side is far from its own."""

VARYING = " (other values elsewhere)"
"""Ends the `cause` of a finding that has a `first_cause`."""


class Element(JsonModel):
    index: list[int]
    value: float
    expected: float
    allowance: float


class Known(JsonModel):
    """The recorded difference that a finding matches."""

    id: str
    reason: str
    link: str | None = None
    new_version: bool = False
    """The framework is newer than any release on which the entry was tried."""
    fixed_in: str | None = None
    """A later release of the framework that was tried and does not have it."""


class Finding(JsonModel):
    """One root cause, at the first place where it showed."""

    step: int
    node: str
    op: str
    phase: Phase
    tensor: str
    cause: str | None = None
    first_cause: str | None = None
    """Only where the number in the cause differs from place to place: the cause as it was at the first."""
    variant: str | None = None
    """The cause as a stable key, which known differences match."""
    other_variants: list[str] = Field(default_factory=list)
    """The keys of other causes that fit the same values. Known differences match these too."""
    message: str = ""
    """The whole finding as a sentence."""
    check: Check = "audit"
    stage: str | None = None
    """The entry of the case's `phases` that the step belongs to."""
    ratio: float | None = None
    """Error over allowance."""
    worst: list[Element] = Field(default_factory=list)
    steps: int = 1
    """The number of steps that showed it."""
    also: list[str] = Field(default_factory=list)
    """Other tensors that the same cause spoiled."""
    other_nodes: list[str] = Field(default_factory=list)
    """Other nodes that have the same fault."""
    downstream_of: list[str] = Field(default_factory=list)
    """In the run without recording: the nodes whose own findings this tensor is computed from."""
    rerun: bool = False
    """The figures and the cause are from a rerun of a float32 case in float64."""
    source: str | None = None
    """The user's `file:line`. Where two programs are compared, it is that of the one under test."""
    other_source: str | None = None
    """The `file:line` on the other side, which is the reference."""
    module: str | None = None
    """The path of the module that it enters at, where `node` is not that path."""
    known: Known | None = None

    @property
    def fault_text(self) -> str:
        """The message of a crash or an error, without the place."""
        place = f"{self.node} ({self.op}): " if self.node else "the model: "
        return self.message.split(place, 1)[-1].removeprefix("without recording, ")


class Remark(JsonModel):
    """Something that the user should know, and that does not fail the run."""

    kind: str
    """A stable key, such as `lost_update`."""
    message: str
    """The whole remark as a sentence, which says what `size` measures."""
    size: float | None = None
    """Among remarks of one kind, the larger matters more."""
    source: str | None = None
    """The user's `file:line`."""
