"""Data-parallel training: a process a place, each with a trainer of its own."""

import contextlib
import dataclasses
import multiprocessing
import os
import socket
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np

from harness.case.feeds import Samples
from harness.case.training import Step
from harness.errors import UnsupportedError
from harness.graph import Feed, Record
from harness.ops.arrays import HostArray

from .job import Job
from .protocol import Epoch, Trainer

__all__ = ["ProcessGroup", "Ranks"]


class ProcessGroup(ABC):
    """A framework's process group. It is made in the worker, and a copy is sent to each rank."""

    preload: Sequence[str] = ()
    """Modules that are imported once, and not by each rank."""

    @abstractmethod
    def join(self, job: Job, rank: int) -> Trainer:
        """In a rank: join the others, and build a trainer that averages its gradients with theirs."""

    @abstractmethod
    def epoch(self, job: Job, samples: Samples, order: Sequence[int]) -> Epoch:
        """In the worker: the batches that the ranks take in turn."""

    def close(self) -> None:  # noqa: B027
        """In the worker, once the ranks have ended."""


def _serve(connection: Connection, group: ProcessGroup, job: Job, rank: int) -> None:
    # Ranks talk over loopback only.
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    try:
        trainer = group.join(job, rank)
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(trainer, method)(*arguments))
    except EOFError:
        pass
    except UnsupportedError as error:
        connection.send(error)
    except Exception as error:
        traceback.print_exc()
        connection.send(RuntimeError(f"rank {rank}: {type(error).__name__}: {error}"))


class Ranks(Trainer):
    def __init__(self, group: ProcessGroup, job: Job) -> None:
        self._group, self._job = group, job
        # Forking this process would break CUDA and autograd's threads.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(list(group.preload))
        sent = dataclasses.replace(job, announce=Job.announce)
        self._connections: list[Connection] = []
        self._processes = []
        for rank in range(job.stage.places):
            ours, theirs = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(theirs, group, sent, rank), daemon=True))
            self._processes[-1].start()
            theirs.close()
            self._connections.append(ours)

    def _ask(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method on the first ranks, each with its own arguments."""
        asked = self._connections[: len(arguments)]
        for connection, own in zip(asked, arguments, strict=True):
            with contextlib.suppress(BrokenPipeError):
                connection.send((method, own))
        answers: dict[int, Any] = {}
        while waiting := [connection for rank, connection in enumerate(asked) if rank not in answers]:
            rank = asked.index(wait(waiting)[0])  # type: ignore[arg-type]
            try:
                answers[rank] = asked[rank].recv()
            except (EOFError, ConnectionError):
                self._processes[rank].join()
                raise RuntimeError(f"rank {rank} died with exit code {self._processes[rank].exitcode}") from None
            if isinstance(answers[rank], Exception):
                raise answers[rank]
        return [answers[rank] for rank in range(len(asked))]

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        sent = [Feed({name: np.asarray(value) for name, value in feed.inputs.items()}, feed.upstream) for feed in feeds]
        records: list[Record] = self._ask("step", [(step, [feed]) for feed in sent])
        return dataclasses.replace(records[0], places=[record.places[0] for record in records])

    def weights(self) -> dict[str, HostArray]:
        weights: dict[str, HostArray] = self._ask("weights", [()])[0]
        return weights

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        return self._group.epoch(self._job, samples, order)

    def save(self, folder: Path) -> None:
        self._ask("save", [(folder,)])

    def close(self) -> None:
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.kill()
            process.join()
            connection.close()
        self._group.close()
