"""What runs inside a loader's worker process, and the messages that cross its pipe."""

import contextlib
import gc
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np
from threadpoolctl import threadpool_limits

from harness.engine.data.batches import load_batch
from harness.engine.data.datasets import Dataset

POLL_SECONDS = 0.1


class WorkerError(RuntimeError):
    """A loader's worker died, or raised an exception that cannot be carried to another process."""


@dataclass(frozen=True)
class Task:
    """One batch to load, and the seed that the global random generators get for it."""

    indices: list[int]
    seed: tuple[int, ...]


class Failure:
    """A worker's exception, in a form that always survives pickling."""

    def __init__(self, error: Exception) -> None:
        self._summary = _summarise(error)
        self._traceback = "".join(traceback.format_exception(error)).rstrip()
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = pickle.dumps(error)

    def rebuild(self, worker: str) -> Exception:
        """The same exception, or a `WorkerError` that quotes it if pickling lost or changed it."""
        error: Exception = WorkerError(f"{worker} raised {self._summary}")
        with contextlib.suppress(Exception):
            original = pickle.loads(self._pickled)
            # Either test will do: a message may quote an address, and equal objects may pickle differently.
            if _summarise(original) == self._summary or pickle.dumps(original) == self._pickled:
                error = original
        error.add_note(f"Raised in {worker}:\n{self._traceback}")
        return error


def _summarise(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).rstrip()


def serve(dataset: Dataset, connection: Connection, parent_pid: int) -> None:
    """Answer each task in turn with a batch or a `Failure`, until the parent ends this process or dies."""
    gc.freeze()  # The parent's garbage is not ours to finalise.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent answers it.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    _leave_thread_pools()
    # Replies go out on a thread, so that a full pipe neither stalls loading nor blocks the parent's tasks.
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_replies, args=(replies, connection), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            replies.put(_answer(dataset, connection.recv()))


def _leave_thread_pools() -> None:
    """An OpenMP pool would wait for ever on threads that a fork does not copy."""
    threadpool_limits(1, user_api="openmp")
    # PyTorch links MKL statically, where only its own switch reaches.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _answer(dataset: Dataset, task: Task) -> bytes:
    # Otherwise every forked worker would repeat the same "random" augmentations in every epoch.
    entropy = np.random.SeedSequence(task.seed).generate_state(8)
    np.random.seed(entropy[:4])
    random.seed(entropy[4:].tobytes())
    try:
        return pickle.dumps(load_batch(dataset, task.indices))
    except Exception as error:
        return pickle.dumps(Failure(error))


def _send_replies(replies: queue.SimpleQueue[bytes], connection: Connection) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            connection.send_bytes(replies.get())


def _exit_with_parent(parent_pid: int) -> None:
    # A closed pipe would not tell: forked siblings inherit the parent's end and keep it open.
    while os.getppid() == parent_pid:
        time.sleep(POLL_SECONDS)
    os._exit(1)
