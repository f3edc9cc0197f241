"""What a run found, as typed data: the contents of `results.json`."""

from collections import Counter
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

FORMAT = 2
"""Format 1 lacks the status `unjudged` and some optional fields, so it reads as it is."""

Status = Literal["pass", "fail", "known", "unjudged", "unsupported", "skipped", "crash", "timeout", "error"]
Phase = Literal["forward", "backward", "state", "update"]
Check = Literal["audit", "expect", "plain", "twin", "comparison", "fault"]
"""What noticed a finding: the referee, the case's `expect`, the run without recording, the executor
that must agree bit for bit, the case's `compare`, or a crash, timeout or exception."""

UNEXPECTED: frozenset[Status] = frozenset({"fail", "unjudged", "crash", "timeout", "error"})
VARYING = " (other values elsewhere)"
"""Ends the `cause` of a finding that has a `first_cause`."""


class JsonModel(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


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
    known: Known | None = None

    @property
    def fault_text(self) -> str:
        """The message of a crash or an error, without the place."""
        place = f"{self.node} ({self.op}): " if self.node else "the model: "
        return self.message.split(place, 1)[-1].removeprefix("without recording, ")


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


class Reason(StrEnum):
    """Why a value was not judged."""

    NAN = "nan"
    INFINITY = "infinity"
    ZERO_WEIGHT = "zero_weight"
    OVERFLOW = "overflow"
    WIDE = "wide"
    EARLIER_FAULT = "earlier_fault"
    HIDDEN = "hidden"
    OPAQUE = "opaque"
    KINK = "kink"
    TIE = "tie"
    HIDDEN_CHOICE = "hidden_choice"
    SUM_ORDER = "sum_order"
    LOOSENED = "loosened"


REASON_TEXTS: dict[str, str] = {
    Reason.NAN: "at or behind a NaN",
    Reason.INFINITY: "where infinities meet",
    Reason.ZERO_WEIGHT: "beside a NaN or an infinity that has a weight of 0",
    Reason.OVERFLOW: "where a formula may overflow",
    Reason.WIDE: "with rounding as large as the values",
    Reason.EARLIER_FAULT: "spoiled by an earlier finding",
    Reason.HIDDEN: "under `expect` but hidden by this mode",
    Reason.OPAQUE: "from code that has no definition",
    Reason.KINK: "at a kink, with another valid slope",
    Reason.TIE: "at a tie, split in another valid way",
    Reason.HIDDEN_CHOICE: "depending on how a tie or a kink was decided out of sight",
    Reason.SUM_ORDER: "in sums whose roundings fall alike",
    Reason.LOOSENED: "loosened by the case",
}


class Count(JsonModel):
    """How many values of one phase were held against the referee, and how many could not be."""

    judged: int = 0
    not_judged: dict[str, int] = Field(default_factory=dict)
    """By reason."""

    @property
    def total(self) -> int:
        return self.judged + sum(self.not_judged.values())

    @property
    def reasons(self) -> list[str]:
        """Such as "3 where infinities meet", the commonest first."""
        return [
            f"{count:,} {REASON_TEXTS.get(reason, reason)}" for reason, count in Counter(self.not_judged).most_common()
        ]

    @property
    def text(self) -> str:
        judged = f"{self.judged:,} value{'s' * (self.judged != 1)} judged"
        rest = f", {self.total - self.judged:,} not judged: {'; '.join(self.reasons)}"
        return judged + rest if self.not_judged else judged

    def __add__(self, other: "Count") -> "Count":
        reasons = Counter(self.not_judged) + Counter(other.not_judged)
        return Count(judged=self.judged + other.judged, not_judged=dict(reasons))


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

    @property
    def cell(self) -> tuple[str, str, str]:
        return self.case, self.adapter, self.device

    @property
    def total_count(self) -> Count:
        return sum(self.counts.values(), Count())

    @property
    def why_unjudged(self) -> str:
        return " ".join([*self.unjudged, "Give the case other data, or a smaller rate if it diverges."])

    def is_unexpected(self, strict: bool = False) -> bool:
        return self.status in UNEXPECTED or (strict and self.status == "known")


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
    source: str = ""
    expect: list[str] = Field(default_factory=list)
    """The tensors whose values the case states."""
    loosen: dict[str, float] = Field(default_factory=dict)
    """The factor by which the case widens each tensor's allowance."""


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
    """Of a conformance run: the declared ops and optimizers that no case judged to its end."""
    barely_exercised: list[str] = Field(default_factory=list)
    """Of a conformance run: those for which too few of the generated cases were judged."""
    catalogue: list[str] = Field(default_factory=list)
    """Every op and optimizer that the harness knows, so that coverage can show the untested ones."""
    cases: dict[str, CaseInfo] = Field(default_factory=dict)
    results: list[Result] = Field(default_factory=list)
