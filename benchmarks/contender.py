"""A training in a process of its own, so that no framework gains from how another has left the heap."""

import multiprocessing
import os
import pkgutil
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

from .measuring import timed
from .trainings import Job, Training

_train: Training


class Contender(ProcessPoolExecutor):
    def __init__(self, maker: str) -> None:
        """`maker` is a function under `trainings`, such as `in_torch.eager`."""
        super().__init__(1, multiprocessing.get_context("spawn"))
        self._maker = maker

    def prepare(self, job: Job) -> None:
        self.submit(_prepare, self._maker, job).result()

    def next_loss(self) -> float:
        return self.submit(_next_loss).result()

    def cpu_seconds(self, steps: int) -> float:
        return self.submit(_cpu_seconds, steps).result()


def _prepare(maker: str, job: Job) -> None:
    global _train
    # The cores of a virtual machine differ in speed from minute to minute, so all sides take turns on one.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    warnings.filterwarnings("ignore", module="paddle")
    _train = pkgutil.resolve_name(f"{__package__}.trainings.{maker}")(job)


def _next_loss() -> float:
    return _train(1)


def _cpu_seconds(steps: int) -> float:
    return timed(lambda: _train(steps), time.process_time)
