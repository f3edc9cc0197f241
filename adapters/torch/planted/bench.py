"""A PyTorch trainer with places to plant a fault in."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from harness.adapter import Epoch, Feed, Job, Record, Samples, Step, Trainer
from harness.adapter.faults import edited_job

from .. import Eager
from ..modes import EagerTrainer

Plant: TypeAlias = Callable[["Bench"], None]
Edit: TypeAlias = Callable[[dict[str, Any], float], None]
"""Changes the case file that the model is built from, given the fault's size."""


class Bench(EagerTrainer):
    def __init__(self, job: Job, size: float, start: int) -> None:
        super().__init__(job)
        self.size, self._start = size, start
        self.step_index = job.stage.first_step
        self.before_step: list[Callable[[Feed], None]] = []
        self.after_step: list[Callable[[], None]] = []
        self.reorder: Callable[[Sequence[int]], Sequence[int]] = list

    @property
    def active(self) -> bool:
        return self.step_index >= self._start

    def tensor(self, path: str) -> Any:
        return self.held.tensors[path][0]

    def optimizer(self, objective: int = 0) -> Any:
        updater = self.updaters[objective]
        assert updater
        return updater.optimizer

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        self.step_index = step.index
        for before in self.before_step:
            before(feeds[0])
        record = super().step(step, feeds)
        for after in self.after_step:
            after()
        return record

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        return super().epoch(samples, self.reorder(order))


class Planted(Eager):
    name = "torch"

    def __init__(self, plant: Plant | None, edit: Edit | None, start: int, size: float) -> None:
        self._plant, self._edit, self._start, self._size = plant, edit, start, size

    def start(self, job: Job) -> Trainer:
        if edit := self._edit:
            job = edited_job(job, lambda document: edit(document, self._size))
        bench = Bench(job, self._size, self._start)
        if self._plant:
            self._plant(bench)
        return bench
