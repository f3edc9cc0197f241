"""What a recorder is asked for, and what it reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Phase = Literal["forward", "backward", "update"]


@dataclass
class Orders:
    steps: int | None = None
    """Stop after so many optimizer steps."""
    defined: list[str] = field(default_factory=list)
    """The ops that the judge has a definition of. The others are also replayed in float64."""
    shadow: Literal["none", "first_forward", "all"] = "none"
    """Which ops are also computed in float64 from the shadows of their inputs."""
    calls: bool = True
    """Report each call with its tensors."""
    meet: bool = False
    """Report at each optimizer step what two runs are compared on."""
    gifts: str | None = None
    """A folder with another run's weights or batches, which this run takes in place of its own."""
    restart_after: int | None = None
    """For so many steps the shadows start again from the real values, as those of a run that resumes there do."""
    skip: list[int] = field(default_factory=list)
    """The optimizer steps to leave out, as another run's loss scaler did."""
    functions: list[str] = field(default_factory=list)
    """Those of Paddle's functions that are one call each. Any other shows as the calls that it makes."""


@dataclass
class Tensor:
    values: Any
    """A NumPy array on the host, which may share the tensor's memory. It holds bfloat16 as its bits."""
    dtype: str
    storage: int = 0
    """Tensors that share memory have one number. It is never used again."""
    name: str = ""
    """In an optimizer's step: the parameter that it is, or belongs to."""


@dataclass
class Site:
    """Where in the program a call is made. A backward op has the module and the lines of its forward op."""

    step: int
    phase: Phase
    module: str = ""
    """Its path. A module that has no parent goes by its class."""
    module_type: str = ""
    source: str | None = None
    """The innermost `file:line` in the user's own code."""
    library_source: str | None = None
    """The innermost one outside the framework, where that is in an installed package."""
    forward_op: str = ""
    """In PyTorch's backward pass, the op whose gradient this call computes."""

    @property
    def line(self) -> str | None:
        """The user's own, or else the package's."""
        return self.source or self.library_source


@dataclass
class Hello:
    """The first event of a process."""

    framework: str
    version: str


@dataclass
class Begin:
    """An op is about to run. If the process dies, this is the last that is heard."""

    id: int
    op: str
    """Without its overload, as in `aten.addmm`."""
    arguments: dict[str, Any]
    """By name, defaults included, as they are before the op."""
    written: list[str]
    """The arguments that it writes to."""
    site: Site
    device: str = "cpu"
    flags: list[str] = field(default_factory=list)
    """What the user's settings allow on that device: `tf32`, `half_sums`. `float32_constants` says that the framework
    keeps scalar arguments in float32."""


@dataclass
class Replayed:
    """One result of the same op in float64 on the CPU."""

    exact: Tensor
    moved: Tensor
    """How far it moves when each input is off by one rounding."""


@dataclass
class End:
    id: int
    results: list[Any]
    """What it returned."""
    written: dict[str, Any] = field(default_factory=dict)
    """The arguments that it wrote to and did not return."""
    replayed: list[Replayed | None] | None = None
    """For each tensor of `results` and then of `written`, flattened."""
    drift: tuple[float, float] | None = None
    """Where a shadow is kept: the relative distance from it of the furthest input, and of the first result."""


@dataclass
class Value:
    """A float tensor that an op gave, or that was there before, with a fingerprint of its shadow."""

    id: int
    op: str
    """Empty if no op wrote it, and `view` for a part of another value."""
    site: Site
    inputs: list[int]
    shape: list[int]
    dtype: str
    sums: list[float]
    """The count of elements and of masked ones, and the sums of x, |x|, x * x and x * |x|. They ignore the layout, and
    add up over micro-batches and ranks."""
    drift: float = 0.0
    """The tensor's distance from its shadow, over the shadow's size."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The op's arguments that are no tensors."""
    name: str = ""
    """The weight, table or input that it is."""
    rows: list[Any] = field(default_factory=list)
    """Where it was asked for: a point for each of its rows, and one for each sample, whatever else is in the batch."""
    shadow: Any = None
    """Where it was asked for: the whole of it."""
    operands: dict[str, Any] = field(default_factory=dict)
    """And then the op's tensors by name, as it read them. Floats are their shadows."""


@dataclass
class Unseen:
    """Work that cannot be judged."""

    name: str
    reason: str
    site: Site
    is_arithmetic: bool = True
    """False if it only draws random numbers, or sends tensors between ranks."""


@dataclass
class Backward:
    """A backward pass has added to the parameters' gradients."""

    site: Site
    losses: list[Tensor]
    not_finite: dict[str, int]
    """For each parameter whose gradient now holds a NaN or an infinity, that gradient's storage."""


@dataclass
class Weight:
    """One parameter in an optimizer's step."""

    name: str
    size: int
    dtype: str
    has_gradient: bool
    is_optimized: bool = True
    """False if it needs a gradient, and no optimizer holds it."""
    due: int = 0
    """In half precision: its elements whose gradient is not zero."""
    lost: int = 0
    """Those of them that did not move."""
    hashes: tuple[str, str, str] | None = None
    """With several ranks: of its values before the step, of its gradient, and of its values after."""
    sample: list[float] = field(default_factory=list)
    """With several ranks: some of its values after the step."""


@dataclass
class Step:
    """An optimizer has made a step."""

    site: Site
    optimizer: str
    weights: list[Weight]
    rank: int = 0
    is_replicated: bool = False
    """The model is wrapped for data parallelism, so that all ranks must hold the same weights."""


@dataclass
class Skipped:
    """A loss scaler has left out a step."""

    site: Site


@dataclass
class Note:
    """A remark that only the program's own process can make."""

    kind: str
    message: str
    size: float | None
    site: Site


@dataclass
class Stopped:
    """The recorder has seen the steps that it was asked for, and ends the program."""


class Sink(Protocol):
    def send(self, event: Any) -> None:
        """A tensor's values hold only until this returns."""
