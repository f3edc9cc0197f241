"""A case's training schedule: stages, and the steps that they are made of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from harness.graph import Optimizer

Mode = Literal["dygraph", "static", "to_static"]
Saved = Literal["model", "parameters", "checkpoint"]


@dataclass(frozen=True)
class Objective:
    loss: str
    optimizer: Optimizer | None
    """None makes a forward and a backward pass with no update."""


@dataclass(frozen=True)
class Loader:
    kind: Literal["map", "generator"]
    """A dataset read by index, or a generator of samples that is prefetched on a thread."""
    samples: int
    batch_size: int
    shuffle: bool | int
    """An integer is the size of a shuffle buffer. The harness draws the order."""
    drop_last: bool
    workers: int
    capacity: int
    """The number of batches that a generator loader prefetches."""

    @property
    def batches(self) -> int:
        """The number of batches in an epoch."""
        full, rest = divmod(self.samples, self.batch_size)
        return full + bool(rest and not self.drop_last)


@dataclass(frozen=True)
class Save:
    """Written after the stage's last step."""

    kind: Saved
    """`model` is the program pruned to `output`, with its weights; `checkpoint` adds optimizer state."""
    output: str | None = None
    program_file: str | None = None
    parameters_file: str | None = None
    """With `program_file`: the caller's names, and all weights in one file. None: the default layout."""


@dataclass(frozen=True)
class Load:
    kind: Saved
    """`model` runs what was saved, without its source. `parameters` may also be taken from a saved model."""
    stage: str
    save: Save


@dataclass(frozen=True)
class Event:
    position: int
    freeze: tuple[str, ...] = ()
    unfreeze: tuple[str, ...] = ()
    training: bool | None = None
    lr: float | None = None
    batch_size: int | None = None


@dataclass(frozen=True)
class Step:
    """All that decides one step, with the stage's events so far applied."""

    index: int
    """Counted over the whole case."""
    position: int
    """Counted within the stage."""
    batch: int
    """Where it is in the stream of data."""
    batch_size: int | None
    """None is the size that the case's shapes give."""
    objective: int
    training: bool
    """Whether layers are in train mode. Gradients and updates go on in eval mode too."""
    trainable: frozenset[str]
    """The parameters that need a gradient: those that are not frozen, of this step's optimizer."""
    lr: float | None
    """The rate that an event has set."""
    updates: bool
    """Whether the optimizer steps and clears the gradients. If it only accumulates, they are kept."""


@dataclass(frozen=True)
class Stage:
    """One entry of a case's `phases`, or the whole of a case without them. It builds the model anew."""

    name: str | None
    mode: Mode | None
    """None is the mode of the adapter under test."""
    length: int
    first_step: int
    first_batch: int
    objectives: tuple[Objective, ...]
    """Taken in turn, one a step. A static program chooses among them at run time."""
    parameters: tuple[str, ...]
    frozen: frozenset[str]
    losses_outside: bool = False
    """Whether every objective's loss is computed at every step, outside the choice."""
    accumulate: int = 1
    places: int = 1
    sorted_gradients: bool = False
    loader: Loader | None = None
    events: tuple[Event, ...] = ()
    load: Load | None = None
    save: Save | None = None
    training: bool = True
    """Whether layers start in train mode."""

    def steps(self) -> Iterator[Step]:
        frozen, training = self.frozen, self.training
        lr: float | None = None
        size: int | None = None
        events: dict[int, list[Event]] = {}
        for event in self.events:
            events.setdefault(event.position, []).append(event)
        for position in range(self.length):
            for event in events.get(position, ()):
                frozen = frozen.union(event.freeze).difference(event.unfreeze)
                training = training if event.training is None else event.training
                lr = lr if event.lr is None else event.lr
                size = size if event.batch_size is None else event.batch_size
            batch = self.first_batch + position
            objective = batch % len(self.objectives)
            optimizer = self.objectives[objective].optimizer
            yield Step(
                index=self.first_step + position,
                position=position,
                batch=batch,
                batch_size=self._loaded_size(batch) if self.loader else size,
                objective=objective,
                training=training,
                trainable=frozenset(optimizer.parameters if optimizer else self.parameters) - frozen,
                lr=lr,
                updates=optimizer is not None and (position + 1) % self.accumulate == 0,
            )

    def updates_of(self, objective: int) -> int:
        """How many updates that objective's optimizer makes."""
        count = len(self.objectives)
        return len(range((objective - self.first_batch) % count, self.length, count)) // self.accumulate

    @property
    def steps_per_epoch(self) -> int:
        """A batch that is left over when each place has had one is not used."""
        assert self.loader
        return self.loader.batches // self.places

    @property
    def batch_sizes(self) -> set[int]:
        """The sizes that occur beside the one that the case's shapes give."""
        sizes = [event.batch_size for event in self.events]
        if self.loader:
            sizes.append(self._loaded_size(self.steps_per_epoch - 1))
        return {size for size in sizes if size}

    def _loaded_size(self, batch: int) -> int | None:
        assert self.loader
        left = self.loader.samples - batch % self.steps_per_epoch * self.places * self.loader.batch_size
        return left if left < self.loader.batch_size else None
