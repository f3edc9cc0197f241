"""What a recorder reports under `Orders.meet`. A saved recording holds the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..events import Site

_SETTINGS = {"training": "training", "momentum": "momentum"}
_SETTINGS |= dict.fromkeys(("eps", "epsilon", "_epsilon", "variance_epsilon"), "eps")


@dataclass
class Sketch:
    """Of a tensor and of its shadow. See `sketches.weight_sketch`."""

    rows: Any
    """Its axes are the tensor's rows, then real and shadow, then the probes."""
    columns: Any = None


@dataclass
class Held:
    """A parameter or a buffer, as a module holds it."""

    name: str
    shape: list[int]
    dtype: str
    is_trained: bool = False
    is_buffer: bool = False


@dataclass
class Module:
    path: str
    type: str
    kind: str = ""
    """The framework's own class that it is or derives from."""
    weights: dict[str, Held] = field(default_factory=dict)
    is_transposed: bool = False
    """Its weight is stored as [in, out]."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Its mode, its epsilon, and the share of each batch in its running statistics."""
    first_use: int | None = None
    """Its place among the modules whose weights have been used."""
    site: Site | None = None
    """Of that use."""

    def note_settings(self, attributes: dict[str, Any]) -> None:
        found = ((name, attributes.get(own)) for own, name in _SETTINGS.items())
        self.settings |= {name: value for name, value in found if type(value) in (bool, float)}


@dataclass
class Model:
    """A module without a parent, or the parameters that no module holds, before its first step."""

    modules: list[Module]
    values: dict[str, Any] = field(default_factory=dict)
    """Half precision is widened to float32, and has the digits that it had before it was rounded."""


@dataclass
class Asking:
    """A model is about to run for the first time. The recorder waits for the folder `ticket` among the gifts."""

    model: Model
    ticket: str


@dataclass
class Input:
    """Data: an argument of a model, or what the loss reads beside the model's results."""

    name: str
    values: Any
    dtype: str
    site: Site
    is_given: bool = False
    """It is the other run's."""


@dataclass
class Draw:
    """Random numbers that the loss depends on."""

    digest: int
    size: int
    arguments: dict[str, float]
    site: Site


@dataclass
class Pass:
    """A backward pass, and the data that led to it."""

    site: Site
    loss: list[float] | None
    """Real and shadow. None unless it began at one number."""
    inputs: list[Input] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    gradients: dict[str, Sketch] = field(default_factory=dict)
    """What it alone adds on this rank, for the smaller weights."""
    uncleared: list[str] = field(default_factory=list)
    """For a step's first pass: the weights whose gradient is not zero before it."""
    scale: float = 1.0
    """A loss scaler's."""
    loss_value: int | None = None
    gradient_values: dict[str, int] = field(default_factory=dict)
    """Like `loss_value`, ids in the trace."""


@dataclass
class Clip:
    kind: str
    """`norm` or `value`."""
    limit: float
    site: Site
    after_passes: int
    """How many backward passes of this step came before it."""
    gradient: Sketch | None = None
    """As it was before."""


@dataclass
class Update:
    """One parameter in an optimizer's step."""

    dtype: str
    settings: dict[str, Any]
    """Under PyTorch's names, with the kind of optimizer as `type`."""
    before: Sketch
    after: Sketch | None = None
    gradient: Sketch | None = None
    """As the optimizer's rule got it."""
    clip: Clip | None = None
    count: int | None = None
    """The updates that the optimizer has made to it before this one, if it counts them."""
    loaded: dict[str, Sketch] | None = None
    """At an optimizer's first step: the state that it has already."""
    state: dict[str, Sketch] = field(default_factory=dict)
    made_at: Site | None = None
    """Where the optimizer was made."""
    stepped_at: Site | None = None


@dataclass
class Statistic:
    """A buffer that the training changes."""

    before: Sketch
    after: Sketch


@dataclass
class Gap:
    """Something that has no float64 form, and so leaves a rounding in the shadows."""

    name: str
    dtype: str
    site: Site


@dataclass
class Meeting:
    """An optimizer's step on one rank, and all since the one before."""

    rank: int
    ranks: int
    updates: dict[str, Update]
    passes: list[Pass] = field(default_factory=list)
    statistics: dict[str, Statistic] = field(default_factory=dict)
    schedule_steps: int = 0
    scheduled_at: Site | None = None
    reduced_at: Site | None = None
    """Where tensors were last sent between ranks, from the first backward pass on."""
    skipped: int = 0
    """Steps that a loss scaler left out just before this one."""
    precision: str = "float32"
    """The narrowest in which it computed."""
    products: str = "float32"
    """The narrowest in which it multiplied matrices."""
    device: str = "cpu"
    has_shadow: bool = True
    gaps: list[Gap] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The parameters whose values could not be read."""
