"""The batches that the harness draws for a case, the same for every adapter."""

import math

import numpy as np

from harness.graph import Feed
from harness.ops import Spec
from harness.ops.arrays import HostArray
from harness.support.shuffling import draw_from_buffer

from .model import Case
from .sources import Source, seeded
from .training import Objective, Stage, Step

_KEPT_BYTES = 1 << 22
_ARRAY_BYTES = 200


class Samples:
    """A map-style dataset: a sample is a tuple of arrays, made from its index alone. It can be pickled."""

    def __init__(self, case: Case, length: int) -> None:
        self.names = tuple(name for name, given in case.inputs.items() if given.batched and not given.carry)
        self._parts: list[tuple[str, Source, tuple[int, ...], str]] = [
            (name, case.inputs[name].source, case.specs[name].shape[1:], case.specs[name].dtype) for name in self.names
        ]
        self._seed = case.seed
        self._length = length
        # Seeding takes longer than drawing a small sample, and every epoch asks for it again.
        self._kept: dict[int, tuple[HostArray, ...]] = {}
        size = sum(_ARRAY_BYTES + math.prod(shape) * 8 for _, _, shape, _ in self._parts)
        self._most_kept = _KEPT_BYTES // max(size, 1)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[HostArray, ...]:
        if not 0 <= index < self._length:
            raise IndexError(index)
        index = int(index)
        sample = self._kept.get(index) or self._drawn(index)
        if index >= self._most_kept:
            return sample
        self._kept[index] = sample
        return tuple(array.copy() for array in sample)

    def _drawn(self, index: int) -> tuple[HostArray, ...]:
        return tuple(
            source.sample(seeded(self._seed, name, index), shape, index).astype(dtype)
            for name, source, shape, dtype in self._parts
        )


def has_upstream(objective: Objective, loss: Spec) -> bool:
    """Whether the backward pass starts from a drawn gradient, and not from 1."""
    return bool(loss.shape) and loss.is_float and not (loss.size == 1 and objective.optimizer)


class Feeds:
    def __init__(self, case: Case, stage: Stage) -> None:
        self._case, self._stage = case, stage
        self.samples = Samples(case, stage.loader.samples if stage.loader else 0)
        self._order: dict[int, list[int]] = {}
        self._specs = {size: case.specs_at(size) for size in (None, *stage.batch_sizes)}

    def order(self, epoch: int) -> list[int]:
        """The indices of an epoch's samples."""
        if epoch not in self._order:
            assert self._stage.loader
            shuffle, indices = self._stage.loader.shuffle, range(len(self.samples))
            rng = seeded(self._case.seed, "..order", epoch)
            if shuffle is True:
                order = rng.permutation(len(indices)).tolist()
            else:
                order = list(draw_from_buffer(indices, shuffle, rng) if shuffle else indices)
            self._order = {epoch: order}
        return self._order[epoch]

    def at(self, step: Step, place: int) -> Feed:
        case, stage = self._case, self._stage
        specs = self._specs[step.batch_size]
        batch = step.batch * stage.places + place
        inputs = self._from_samples(step, place) if stage.loader else {}
        for name, given in case.inputs.items():
            if name not in inputs:
                drawn = given.source.draw(seeded(case.seed, name, batch), specs[name].shape, batch)
                inputs[name] = drawn.astype(specs[name].dtype, copy=False)
        objective = stage.objectives[step.objective]
        loss = specs[objective.loss]
        if not has_upstream(objective, loss):
            return Feed(inputs)
        upstream = seeded(case.seed, "..upstream", batch).standard_normal(loss.shape, dtype=np.float32)
        return Feed(inputs, upstream.astype(loss.dtype))

    def _from_samples(self, step: Step, place: int) -> dict[str, HostArray]:
        assert self._stage.loader
        size = self._stage.loader.batch_size
        epoch, position = divmod(step.batch, self._stage.steps_per_epoch)
        start = (position * self._stage.places + place) * size
        samples = [self.samples[index] for index in self.order(epoch)[start : start + size]]
        columns = zip(*samples, strict=True)
        return {name: np.stack(column) for name, column in zip(self.samples.names, columns, strict=True)}
