"""The parent's side of a loader's worker processes, which live for one pass over the data."""

import contextlib
import itertools
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

from harness.engine.data.batches import Fields
from harness.engine.data.datasets import Dataset
from harness.engine.data.worker import POLL_SECONDS, Failure, Task, WorkerError, serve

# A dying process closes its pipe a moment before its exit code can be read.
_EXIT_SECONDS = 10.0


def load_in_workers(
    dataset: Dataset, tasks: Iterable[Task], workers: int, prefetch: int, start_method: str
) -> Generator[Fields, None, None]:
    """Tasks go to the workers in rotation and replies are read in that rotation, which keeps the order."""
    with contextlib.ExitStack() as cleanup:
        pool = []
        for number in range(workers):
            pool.append(_Worker(number, dataset, start_method))
            cleanup.callback(pool[-1].stop)
        assignments = zip(itertools.cycle(pool), tasks)
        in_flight: deque[_Worker] = deque()

        def submit(count: int) -> None:
            for worker, task in itertools.islice(assignments, count):
                worker.send(task)
                in_flight.append(worker)

        submit(workers * prefetch)
        while in_flight:
            worker = in_flight.popleft()
            while not worker.has_reply():
                # All are watched: this one may be waiting for something that a dead one held.
                for member in pool:
                    member.check_alive()
            batch = worker.receive()
            submit(1)
            yield batch


class _Worker:
    def __init__(self, number: int, dataset: Dataset, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._name = f"loader worker {number}"
        self._parent_pid = os.getpid()
        self._connection, far_end = context.Pipe()
        with far_end:
            self._process = context.Process(
                target=serve, args=(dataset, far_end, self._parent_pid), name=self._name, daemon=True
            )
            self._process.start()

    def send(self, task: Task) -> None:
        # A dead worker is reported when its reply is due, after the batches that come before it.
        with contextlib.suppress(ConnectionError):
            self._connection.send(task)

    def has_reply(self) -> bool:
        return bool(self._connection.poll(POLL_SECONDS))

    def receive(self) -> Fields:
        try:
            reply = self._connection.recv()
        except (EOFError, OSError):
            self._process.join(_EXIT_SECONDS)
            raise self._death() from None
        if isinstance(reply, Failure):
            raise reply.rebuild(self._name)
        return reply

    def check_alive(self) -> None:
        if self._process.exitcode is not None:
            raise self._death()

    def stop(self) -> None:
        if os.getpid() != self._parent_pid:  # A forked copy of the parent does not own the worker.
            return
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _death(self) -> WorkerError:
        code = self._process.exitcode
        if code is None:
            return WorkerError(f"{self._name} closed its pipe to the loader")
        cause = f" ({signal.strsignal(-code)})" if code < 0 else ""
        return WorkerError(f"{self._name} died with exit code {code}{cause}")
