"""A recording: the steps of one run, each with its graph and the tensors that were seen."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from harness.ops.arrays import Array, HostArray
from harness.ops.dtypes import FLOAT32, Dtype

from .nodes import Graph
from .optimizer import Optimizer
from .shapes import Tensors

Weights: TypeAlias = Mapping[str, HostArray]


@dataclass(frozen=True)
class Feed:
    """What one place gets at one step."""

    inputs: dict[str, Any]
    """Every input and dropout mask: NumPy arrays, or what the adapter's own loader gave."""
    upstream: HostArray | None = None
    """The gradient to feed to a last node that is not a scalar."""


@dataclass
class Trace:
    """What one place computed in one step, as NumPy arrays that nothing changes afterwards.

    A path that is left out was not seen; the referee then judges the stretch around it as a whole.
    """

    values: dict[str, HostArray] = field(default_factory=dict)
    """Inputs as the model got them, and node outputs."""
    gradients: dict[str, Array] = field(default_factory=dict)
    """Of inputs and node outputs, and optionally of `edge`s. None says that no gradient arrived."""
    saved: dict[str, Mapping[str, HostArray]] = field(default_factory=dict)
    """By node, where only its backward kernel is judged: what that was given of the forward pass."""


@dataclass
class Record:
    """One step. Arrays have the catalogue's layouts, and keep the dtype that the framework gave them."""

    places: list[Trace]
    gradients: dict[str, Array]
    """Of each parameter, averaged over places, with what has accumulated, and before any clipping.
    An array, a `SparseRows`, or None for no gradient."""
    clipped: dict[str, Array] = field(default_factory=dict)
    """The gradients after clipping, where they can be seen."""
    optimizer_state: dict[str, dict[str, HostArray]] = field(default_factory=dict)
    """By parameter, then by the rule's name for it, after the update. The referee keeps its own of the rest."""
    loss_scale: float | None = None
    """Under loss scaling: the scale after the step. All gradients but the clipped ones are as the backward pass
    left them, times the scale before the step."""


@dataclass(frozen=True)
class Update:
    """The optimizer's part in a step."""

    optimizer: Optimizer
    index: int = 0
    """Which of the run's optimizers it is. Each has a history of its own."""
    lr: float | None = None
    """A rate that has been set since the start, in place of the optimizer's own."""
    is_due: bool = True
    """False if the step only accumulates its gradients, which the next one then adds to."""


@dataclass(frozen=True)
class Start:
    """How a stage begins: with a model that is built anew."""

    weights: Weights
    """What it must hold."""
    before_loading: Weights | None = None
    """If those were loaded: what it held before."""
    resumes: str | None = None
    """The stage whose optimizer state it has loaded."""


@dataclass(frozen=True)
class CallSite:
    """Where a program called a kernel. A finding is placed there, and not in the graph that stands for the call."""

    kernel: str
    op: str
    node: str
    """The module's path."""
    phase: Literal["forward", "backward", "update"]
    source: str | None = None
    library_source: str | None = None
    """The line in an installed package that `source` leads to."""
    parameter: str = ""
    locate: Callable[[list[int]], list[int]] = list
    """From an index in what is judged to that element's in the call's result."""


@dataclass(frozen=True, kw_only=True)
class RecordedStep:
    """One forward pass, backward pass and update: what was asked for, and what came out."""

    index: int
    graph: Graph
    tensors: Tensors
    loss: str
    """The tensor at which the backward pass begins."""
    needs_gradient: frozenset[str]
    """Those of the inputs and parameters that do."""
    feeds: Sequence[Feed]
    """One for each place of a data-parallel run."""
    record: Record
    before: Weights
    after: Weights
    training: bool = True
    update: Update | None = None
    stage_name: str | None = None
    start: Start | None = None
    loader_problem: str | None = None
    other_feeds: Callable[[], Iterable[Feed]] = tuple
    """The batches that a wrong one may have been mistaken for."""
    call: CallSite | None = None
    """Set if this is no whole step, but one call of a kernel in it."""


@dataclass(frozen=True)
class Conditions:
    """What holds for a whole run."""

    dtype: Dtype = FLOAT32
    """Of the optimizer's arithmetic, and of each node that has no precision of its own. It is never half precision."""
    constants: str | None = None
    """The dtype in which the framework keeps scalar arguments, if not that."""
    device: str = "cpu"
    tf32: bool = False
    loosened: Mapping[str, float] = field(default_factory=dict)
    """By tensor, the factor by which its allowance is widened."""
    length: int | None = None
    """The number of steps, where it is known beforehand."""
    half_sums: bool = False
    """The framework's flags allow a matrix product to add its blocks in half precision."""


@dataclass(frozen=True)
class Recording:
    steps: Iterable[RecordedStep]
    """A stream: it is read once, and a step is dropped when it has been judged."""
    conditions: Conditions = Conditions()
