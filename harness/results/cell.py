"""The result of one cell."""

from typing import Literal

from pydantic import Field, JsonValue

from .base import JsonModel, Phase
from .counts import Count, UnjudgedCalls
from .findings import Finding, Remark
from .programs import Input, ModuleCalls, Reference

Status = Literal["pass", "fail", "known", "unjudged", "unsupported", "skipped", "crash", "timeout", "error"]

UNEXPECTED: frozenset[Status] = frozenset({"fail", "unjudged", "crash", "timeout", "error"})


class ComparisonResult(JsonModel):
    """The outcome of one entry of a case's `compare`."""

    description: str
    tolerance: str
    passed: bool
    largest_difference: float | None = None
    detail: str | None = None


class Heat(JsonModel):
    """The largest error over allowance of each node in each span of `steps_per_column` steps."""

    nodes: list[str]
    steps_per_column: int
    ratios: list[list[float | None]]
    """A row a node; None where nothing was judged."""


class Drift(JsonModel):
    """How far two free-running trainings moved apart, relative to the size of what moved."""

    loss: float
    """The largest relative difference of any step's loss."""
    parameters: float
    """The relative L2 distance of the final parameters."""


class Result(JsonModel):
    """One cell: a case on an adapter and a device."""

    case: str
    adapter: str
    device: str
    status: Status
    reason: str | None = None
    losses: list[float] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    comparisons: list[ComparisonResult] = Field(default_factory=list)
    counts: dict[Phase, Count] = Field(default_factory=dict)
    """Empty where nothing ran, and in results of format 1."""
    unjudged: list[str] = Field(default_factory=list)
    """A sentence for each whole part of the cell, such as its updates, that could not be judged."""
    passed_ops: list[str] | None = None
    """The entries of `Run.catalogue` of which some value was judged and found right. None if that was not recorded."""
    parts: dict[str, dict[str, bool]] = Field(default_factory=dict)
    """By op and optimizer: whether each of its gradients, buffers and updates was judged, as in {"x.grad": True}."""
    fixed: list[str] = Field(default_factory=list)
    """The ids of recorded differences that this case shows on an earlier release, and not on this one."""
    notes: list[str] = Field(default_factory=list)
    loosened: list[str] = Field(default_factory=list)
    """The tensors whose allowance the case widened. `notes` gives the reasons."""
    worst_ratio: float | None = None
    """The largest error over allowance among the tensors that passed."""
    heat: dict[Phase, Heat] = Field(default_factory=dict)
    sketch: list[float] = Field(default_factory=list)
    """A fixed random projection of the final parameters; distances between sketches estimate theirs."""
    nudge_drift: Drift | None = None
    """How far this adapter's own training moves when the starting weights move by one ulp."""
    digest: str | None = None
    """A hash of every step's loss, gradients and weights: equal digests mean equal bits."""
    framework_version: str | None = None
    flags: dict[str, JsonValue] = Field(default_factory=dict)
    """Settings of the framework that can change results, such as TF32."""
    stderr: str | None = None
    """The end of the worker's standard error, after a crash, timeout or error."""
    seconds: float = 0.0
    cached: bool = False
    flaky: bool = False
    """The failure did not repeat when the cell ran again."""
    command: str | None = None
    """The command line that repeats this cell."""
    remarks: list[Remark] = Field(default_factory=list)
    modules: list[ModuleCalls] = Field(default_factory=list)
    """In the order in which they first ran."""
    unjudged_calls: list[UnjudgedCalls] = Field(default_factory=list)
    inputs: list[Input] = Field(default_factory=list)
    scope: dict[str, str] = Field(default_factory=dict)
    """What the verdict covers, by heading, such as {"Precision": "bfloat16"}."""
    reference: Reference | None = None
    """Only where two models or scripts were compared. The other fields are of the one under test."""

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.case, self.adapter, self.device

    @property
    def total_count(self) -> Count:
        return sum(self.counts.values(), Count())

    @property
    def is_partial(self) -> bool:
        """Whether it is green though some values or calls were not judged."""
        return self.status in ("pass", "known") and bool(self.total_count.not_judged or self.unjudged_calls)

    @property
    def why_unjudged(self) -> str:
        return " ".join([*self.unjudged, "Give the case other data, or a smaller rate if it diverges."])

    def is_unexpected(self, strict: bool = False) -> bool:
        return self.status in UNEXPECTED or (strict and self.status == "known")
