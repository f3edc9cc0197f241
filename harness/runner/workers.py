"""The worker processes that are alive."""

import contextlib
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Self

from harness.support.labels import split_label

from .process import Worker, WorkerLostError
from .settings import Settings


class Workers:
    """It imports little, so that frameworks can be loading while the parent loads everything else."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.alive: list[Worker] = []

    def start(self, label: str) -> None:
        self.alive.append(Worker(label, self.settings))

    def start_early(self, labels: Iterable[str]) -> None:
        """Start workers before any adapter is imported, on the guess that one module means one framework."""
        entries, first = entry_points(group="parity_harness.adapters"), dict[object, str]()
        for label in labels:
            name, interpreter = split_label(label)
            if name in entries.names:
                first.setdefault((entries[name].module, interpreter), label)
        for label in first.values():
            self.start(label)

    def is_stale(self) -> bool:
        """Whether a file has changed since a worker loaded it."""
        for worker in self.alive:
            # One that has had no cell has not been heard yet. If it is lost, the next poll says so again.
            with contextlib.suppress(WorkerLostError):
                worker.poll()
        return not all(file_set.is_current() for worker in self.alive for file_set in worker.loaded.file_sets)

    def stop(self, worker: Worker) -> None:
        self.alive.remove(worker)
        worker.stop()

    def retire(self, worker: Worker) -> None:
        worker.dismiss()
        self.stop(worker)

    def close(self) -> None:
        for worker in self.alive:
            worker.dismiss()
        while self.alive:
            self.stop(self.alive[-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
