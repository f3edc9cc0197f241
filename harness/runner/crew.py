"""The worker processes that are alive."""

from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import Self

from .process import Worker
from .settings import Settings, split_label


class Crew:
    """It imports little, so that frameworks can be loading while the parent loads everything else."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workers: list[Worker] = []

    def start(self, label: str) -> None:
        self.workers.append(Worker(label, self.settings))

    def start_early(self, labels: Iterable[str]) -> None:
        """Start workers before any adapter is imported, on the guess that one module means one framework."""
        entries, first = entry_points(group="parity_harness.adapters"), dict[object, str]()
        for label in labels:
            name, interpreter = split_label(label)
            if name in entries.names:
                first.setdefault((entries[name].module, interpreter), label)
        for label in first.values():
            self.start(label)

    def stop(self, worker: Worker) -> None:
        self.workers.remove(worker)
        worker.stop()

    def retire(self, worker: Worker) -> None:
        worker.dismiss()
        self.stop(worker)

    def close(self) -> None:
        for worker in self.workers:
            worker.dismiss()
        while self.workers:
            self.stop(self.workers[-1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
