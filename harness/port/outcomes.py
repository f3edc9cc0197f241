"""What one pass of one side gives."""

from dataclasses import dataclass, field

from harness.ops.arrays import HostArray
from parity_recorder.events import Value

from .attributes import Change
from .draws import Draws
from .layers import LayerObserver
from .recorded import Excuses


@dataclass
class Measured:
    shadow: HostArray | None
    error: float = 0.0
    value: int | None = None
    real: HostArray | None = None

    @property
    def array(self) -> HostArray:
        found = self.real if self.shadow is None else self.shadow
        assert found is not None
        return found


@dataclass
class Outcome:
    draws: Draws
    outputs: dict[str, Measured] = field(default_factory=dict)
    opaque: list[str] = field(default_factory=list)
    seeded: list[str] = field(default_factory=list)
    loss: Measured | None = None
    inputs: list[str] = field(default_factory=list)
    """The labels of the inputs and targets that needed a gradient."""
    gradients: dict[str, Measured] = field(default_factory=dict)
    """By the name of a weight, or the label of an input."""
    buffers: dict[str, Measured] = field(default_factory=dict)
    """With the frozen weights, which a pass may move as it does a buffer, and the trained ones that it has moved."""
    state: dict[str, HostArray] = field(default_factory=dict)
    """The buffers that are not paired, and that the pass has changed. They count through the next step."""
    attributes: dict[bool, list[Change]] = field(default_factory=dict)
    """What it has left in the layers' attributes, by whether the run was in float64."""
    values: dict[int, Value] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    dtypes: set[str] = field(default_factory=set)
    """Those of its matrix products, and of a function's results."""
    ignored_labels: set[int] = field(default_factory=set)
    layers: LayerObserver | None = None
    excuses: Excuses | None = None
    changed_choices: int = 0
    other_leaves: int = 0
    error: Exception | None = None
    finished_forward: bool = False
    ran_backward: bool = True

    @property
    def error_text(self) -> str:
        return f"{type(self.error).__name__}: {' '.join(str(self.error).split())[:400]}"

    @property
    def everything(self) -> dict[tuple[str, str], Measured]:
        """By kind and name."""
        kinds = {"output": self.outputs, "loss": {"": self.loss} if self.loss else {}}
        kinds |= {"buffer": self.buffers, "gradient": self.gradients}
        return {(kind, name): seen for kind, each in kinds.items() for name, seen in each.items()}
