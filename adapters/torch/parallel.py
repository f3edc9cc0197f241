"""Data-parallel training: a process a place, under `DistributedDataParallel` on gloo."""

import contextlib
import dataclasses
import multiprocessing
import os
import socket
import tempfile
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.adapter import Epoch, Feed, Job, Record, Samples, Step, Trainer, UnsupportedError
from harness.ops.arrays import Array

from . import loading


class _Distributed:
    """Wraps the model that is about to run. Two wrappers at once would both reduce its gradients."""

    def __init__(self) -> None:
        self._model = self._wrapped = None

    def __call__(self, model: Any) -> Any:
        if model is not self._model:
            self._model, self._wrapped = model, None
        if not any(parameter.requires_grad for parameter in model.parameters()):
            return model
        if self._wrapped is None:
            self._wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        return self._wrapped


def _serve(
    connection: Connection, trainer_class: type, job: Job, rank: int, store: str, threads: int
) -> None:
    # Ranks talk over loopback only.
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name.startswith("lo")
    )
    torch.set_num_threads(threads)
    try:
        torch.distributed.init_process_group(
            "gloo", f"file://{store}", rank=rank, world_size=job.stage.places
        )
        trainer = trainer_class(job, _Distributed())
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
    def __init__(self, trainer_class: type, job: Job) -> None:
        self._job = job
        self._folder = tempfile.TemporaryDirectory(prefix="parity-gloo-")
        # Forking this process would break CUDA and autograd's threads; a server imports PyTorch only once.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([trainer_class.__module__, "torch._dynamo"])
        sent = dataclasses.replace(job, announce=Job.announce)
        self._connections: list[Connection] = []
        self._processes = []
        for rank in range(job.stage.places):
            ours, theirs = context.Pipe()
            arguments = (
                theirs,
                trainer_class,
                sent,
                rank,
                f"{self._folder.name}/store",
                torch.get_num_threads(),
            )
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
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
                raise RuntimeError(
                    f"rank {rank} died with exit code {self._processes[rank].exitcode}"
                ) from None
            if isinstance(answers[rank], Exception):
                raise answers[rank]
        return [answers[rank] for rank in range(len(asked))]

    def step(self, step: Step, feeds: Sequence[Feed]) -> Record:
        sent = [
            Feed({name: np.asarray(value) for name, value in feed.inputs.items()}, feed.upstream)
            for feed in feeds
        ]
        records: list[Record] = self._ask("step", [(step, [feed]) for feed in sent])
        return dataclasses.replace(records[0], places=[record.places[0] for record in records])

    def weights(self) -> dict[str, Array]:
        weights: dict[str, Array] = self._ask("weights", [()])[0]
        return weights

    def epoch(self, samples: Samples, order: Sequence[int]) -> Epoch:
        assert self._job.stage.loader
        return loading.epoch(self._job.stage.loader, samples, order)

    def save(self, folder: Path) -> None:
        self._ask("save", [(folder,)])

    def close(self) -> None:
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.kill()
            process.join()
            connection.close()
        self._folder.cleanup()
