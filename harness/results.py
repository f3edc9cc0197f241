"""What a run found, as typed data: the contents of `results.json`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

FORMAT = 1

Status = Literal["pass", "fail", "known", "unsupported", "skipped", "crash", "timeout", "error"]
Phase = Literal["forward", "backward", "state", "update"]
Check = Literal["audit", "expect", "plain", "twin", "comparison", "fault"]
"""What noticed a finding: the referee, the case's `expect`, the run without recording, the executor
that must agree bit for bit, the case's `compare`, or a crash, timeout or exception."""

UNEXPECTED: frozenset[Status] = frozenset({"fail", "crash", "timeout", "error"})


class Stored(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class Element(Stored):
    index: list[int]
    value: float
    expected: float
    allowance: float


class Known(Stored):
    """The recorded difference that a finding matches."""

    id: str
    reason: str
    link: str | None = None


class Finding(Stored):
    """One root cause, at the first place where it showed."""

    step: int
    node: str
    op: str
    phase: Phase
    tensor: str
    cause: str | None = None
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
    rerun: bool = False
    """The figures and the cause are from a rerun of a float32 case in float64."""
    known: Known | None = None


class Comparison(Stored):
    """The outcome of one entry of a case's `compare`."""

    description: str
    tolerance: str
    passed: bool
    largest_difference: float | None = None
    detail: str | None = None


class Heat(Stored):
    """The largest error over allowance of each node in each span of `steps_per_column` steps."""

    nodes: list[str]
    steps_per_column: int
    ratios: list[list[float | None]]
    """A row a node; None where nothing was judged."""


class Drift(Stored):
    """How far two free-running trainings moved apart, relative to the size of what moved."""

    loss: float
    """The largest relative difference of any step's loss."""
    parameters: float
    """The relative L2 distance of the final parameters."""


class Result(Stored):
    """One cell: a case on an adapter and a device."""

    case: str
    adapter: str
    device: str
    status: Status
    reason: str | None = None
    losses: list[float] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    comparisons: list[Comparison] = Field(default_factory=list)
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

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.case, self.adapter, self.device

    def is_unexpected(self, strict: bool = False) -> bool:
        return self.status in UNEXPECTED or (strict and self.status == "known")


class CaseInfo(Stored):
    """What a report shows of a case, stored once for all of its cells."""

    description: str = ""
    tags: list[str] = Field(default_factory=list)
    path: str = ""
    hash: str = ""
    seed: int = 0
    dtype: str = "float32"
    ops: list[str] = Field(default_factory=list)
    optimizers: list[str] = Field(default_factory=list)
    source: str = ""


class Shard(Stored):
    index: int
    """Counts from 1."""
    count: int


class Run(Stored):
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
    catalogue: list[str] = Field(default_factory=list)
    """Every op and optimizer that the harness knows, so that coverage can show the untested ones."""
    cases: dict[str, CaseInfo] = Field(default_factory=dict)
    results: list[Result] = Field(default_factory=list)
