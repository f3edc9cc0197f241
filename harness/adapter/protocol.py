"""What an adapter implements. The harness calls it in a worker process, one stage of a case at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import JsonValue

from harness.case.feeds import Samples
from harness.case.model import Case
from harness.case.training import Step
from harness.errors import InputError, UnsupportedError
from harness.graph import Feed, Record, Trace
from harness.ops.arrays import HostArray

from .draft import Draft
from .job import Job
from .scene import Scene

FEATURES = frozenset(
    "accumulate alternate branches clip events groups load loader losses_outside places save schedule shared".split()
)
"""What a training loop may do."""
EXECUTION_FEATURES = frozenset(
    "autocast bfloat16 channels_last float16 foreach fused loss_scale maximize strided".split()
)
"""Other precisions, and other ways of running the same loop."""


@dataclass(frozen=True)
class Epoch:
    batches: Iterator[Sequence[Any]]
    """Each has one tensor for each of the dataset's `names`. Places take them in turn. A generator is closed."""
    length: int | None = None
    """The number of batches that the loader says it has."""


class Trainer(ABC):
    """A model and its optimizers, built for one `Job`."""

    @abstractmethod
    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        """Run forward and backward on each place's feed, then update if `step.updates`.

        Only `step.trainable` and the inputs with `requires_grad` may need a gradient. Gradients are cleared
        before the next step, unless this one only accumulates. With several places, the first one's buffers
        are kept.
        """

    @abstractmethod
    def weights(self) -> dict[str, HostArray]:
        """A copy of every parameter and buffer."""

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        """Batch the samples in this order with the framework's loader, set up as `stage.loader` says."""
        raise UnsupportedError("the adapter has no data loader")

    def save(self, folder: Path) -> None:
        """Write what `stage.save` asks for into this empty folder, in the framework's own format."""
        raise UnsupportedError("the adapter cannot save")

    def unfinished(self) -> Trace | None:
        """After `step` has raised: the values computed until then, if they are at hand."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release processes and global state. It is called however the stage ends."""


class Adapter(ABC):
    """Registered under the entry-point group `parity_harness.adapters`.

    Its module is also imported outside the workers, so it imports its framework inside methods only,
    and not for `ops` or `optimizers`.
    """

    name: str
    """The entry point's name, set when it is loaded."""
    package: str | None = None
    """The distribution that registered it, set when it is loaded."""
    framework: ClassVar[str]
    """The top-level module that it needs. Adapters of one framework share a worker."""
    install: ClassVar[str] = ""
    """The command that installs the framework."""
    oldest_version: ClassVar[str | None] = None
    """The first release of the framework that it works with. An older one ends the run with a message."""
    mode: ClassVar[str] = "dygraph"
    siblings: ClassVar[Mapping[str, str]] = {}
    """The adapter that runs a phase, for each other `mode` that a phase may ask for."""
    features: ClassVar[Collection[str]] = ()
    """The part of `FEATURES` and `EXECUTION_FEATURES` that it has. A case that needs another is `unsupported`."""
    forward_only: ClassVar[bool] = False
    """It has no backward pass, like an inference runtime. Nothing that it is given needs a gradient, and a case
    that trains is `unsupported`."""
    constants: ClassVar[str | None] = None
    """`float32` if the framework keeps scalar arguments in float32 even when it computes in float64."""
    twin: ClassVar[str | None] = None
    """An adapter that this one must equal bit for bit."""
    default: ClassVar[bool] = True
    """Whether it runs when no adapters are named."""

    @property
    @abstractmethod
    def ops(self) -> Collection[str]:
        """The ops that it implements. A case with another is `unsupported`."""

    @property
    @abstractmethod
    def optimizers(self) -> Collection[str]:
        """The optimizers that it implements."""

    @abstractmethod
    def version(self) -> str:
        """The framework's version, which known differences are conditional on."""

    def prepare(self, case: Case, device: str) -> dict[str, JsonValue]:
        """Set the framework up for a case, and give the flags that can change results.

        Raises `SkippedError` if the device is not here.
        """
        if device != "cpu":
            raise UnsupportedError(f"the adapter has no {device} device")
        return {}

    @abstractmethod
    def start(self, job: Job) -> Trainer:
        """Build the model. Raises `UnsupportedError` for what the framework cannot express."""

    def script(self, scene: Scene) -> str:
        """Source that plays a scene with the framework alone, for `parity repro`.

        `np` and the framework are imported, and `folder.name` is a folder for what is saved. It is called outside
        the workers, so it must not import the framework. Raises `UnsupportedError` with the reason if it cannot.
        """
        raise UnsupportedError(f"the adapter {self.name} writes no scripts")

    def translate(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool | None) -> Draft:
        """A case that computes a user's model on these inputs, for `parity import`."""
        raise InputError(f"a {self.framework} model cannot be imported as a case; a PyTorch module can")
