"""The loader's worker processes: order, failures and lifetime."""

import contextlib
import ctypes
import faulthandler
import gc
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from harness.engine.data import ArrayDataset, DataLoader, GeneratorLoader, WorkerError
from harness.engine.place import Place

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these datasets reach workers by fork")


class Computed:
    def __init__(self, sample, size=8):
        self.sample, self.size = sample, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.sample(index)


def failing_at_3(action):
    return Computed(lambda index: action() if index == 3 else index)


def values(loader):
    return [batch.data.tolist() for batch in loader]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def live_workers():
    return [child for child in multiprocessing.active_children() if child.name.startswith("loader worker")]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert not live_workers()


@pytest.mark.parametrize(("workers", "start_method"), [(1, "fork"), (3, "fork"), (1, "spawn")])
def test_workers_give_the_same_batches(workers, start_method):
    dataset = ArrayDataset(np.random.default_rng(0).random((50, 3)))
    plain = DataLoader(dataset, 4, shuffle=True, seed=5)
    parallel = DataLoader(dataset, 4, shuffle=True, seed=5, workers=workers, start_method=start_method)
    for _ in range(2 if start_method == "fork" else 1):
        assert values(parallel) == values(plain)


@pytest.mark.parametrize("size", [0, 1])
def test_more_workers_than_batches(size):
    assert values(DataLoader(range(size), 1, workers=2)) == [[0]] * size


def test_order_holds_when_a_later_batch_is_ready_first():
    overtaken = multiprocessing.Event()

    def sample(index):
        if index == 0:
            assert overtaken.wait(120)
        if index == 3:
            overtaken.set()
        return index

    assert values(DataLoader(Computed(sample), 1, workers=2)) == [[index] for index in range(8)]


def test_work_in_flight_is_bounded():
    loaded = multiprocessing.Array("b", 40, lock=False)

    def sample(index):
        loaded[index] = 1
        return index

    for _ in DataLoader(Computed(sample, 40), 1, workers=2, prefetch=3):
        wait_until(lambda: sum(loaded) >= 7)
        time.sleep(0.1)
        break
    assert sum(loaded) == 1 + 2 * 3


def test_tasks_and_batches_larger_than_a_pipe_do_not_deadlock():
    class Keyed(Computed):
        def __getitem__(self, key):
            return np.zeros(len(key), "uint8")

    loader = DataLoader(Keyed(None), batch_sampler=[["k" * 2**21]] * 4, workers=1, prefetch=3)
    assert [batch.data.shape for batch in loader] == [(1, 2**21)] * 4


def test_global_random_numbers_never_repeat_and_ignore_the_worker_count():
    dataset = Computed(lambda _: np.array([np.random.random(), random.random()]), 4)
    two, one = DataLoader(dataset, 1, workers=2), DataLoader(dataset, 1, workers=1)
    epochs = [values(two), values(two)]
    assert np.unique(epochs).size == 16
    one.batch_sampler.epoch = 1
    assert values(one) == epochs[1]


class TwoArgumentError(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} {why}")


class RewordingError(Exception):
    def __init__(self, what):
        super().__init__(f"bad {what}")


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (ValueError("bad row"), ValueError, "bad row"),
        (KeyError(object()), KeyError, "object at 0x"),
        (ValueError("bad row", threading.Lock()), WorkerError, "worker 1 raised ValueError: .*bad row"),
        (TwoArgumentError("bad", "row"), WorkerError, "TwoArgumentError: bad row"),
        (RewordingError("row"), WorkerError, "RewordingError: bad row"),
    ],
)
def test_an_exception_arrives_in_order_with_its_traceback(error, kind, message):
    def read_row():
        raise error

    batches = iter(DataLoader(failing_at_3(read_row), 1, workers=2))
    assert [next(batches)[0] for _ in range(3)] == [0, 1, 2]
    with pytest.raises(kind) as caught:
        next(batches)
    assert caught.match(message)
    assert "in read_row" in caught.value.__notes__[-1]
    assert not live_workers()


def segfault():
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


@pytest.mark.parametrize(
    ("die", "code"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), -9), (segfault, -11), (lambda: sys.exit(0), 0)],
)
def test_a_dead_worker_is_reported_by_exit_code(die, code):
    with pytest.raises(WorkerError, match=f"worker 1 died with exit code {code}"):
        list(DataLoader(failing_at_3(die), 1, workers=2))


def test_a_death_is_seen_while_another_worker_is_stuck():
    dataset = Computed(lambda index: os._exit(7) if index else time.sleep(600))
    with pytest.raises(WorkerError, match="worker 1 died with exit code 7"):
        list(DataLoader(dataset, 1, workers=2))


@pytest.mark.parametrize("leave", ["exhaust", "break", "raise", "close", "collect"])
def test_no_process_outlives_a_pass(leave):
    loader = DataLoader(Computed(lambda _: os.getpid()), 1, workers=2, places=["cpu", "cpu:1"])
    if leave in ("close", "collect"):
        cycle = [iter(loader)]
        cycle.append(cycle)
        step = next(cycle[0])
        if leave == "close":
            cycle[0].close()
        else:
            del cycle
            gc.collect()
    else:
        with contextlib.suppress(KeyError):
            for step in loader:
                if leave == "break":
                    break
                if leave == "raise":
                    raise KeyError(step)
    pids = {int(batch[0]) for batch in step}
    assert len(pids - {os.getpid()}) == 2
    assert not any(psutil.pid_exists(pid) for pid in pids)


def test_workers_end_when_a_place_fails():
    class Full(Place):
        def put(self, array):
            raise MemoryError("the device is full")

    with pytest.raises(MemoryError) as caught:
        list(DataLoader(range(8), 1, workers=2, places=Full()))
    assert not live_workers(), caught


BUSY_PARENT = """
import os, sys, time
from harness.engine.data import DataLoader

class Stuck(list):
    def __getitem__(self, index):
        return os.getpid() if index < 2 else time.sleep(600)

batches = iter(DataLoader(Stuck(range(8)), 1, workers=2))
print(next(batches)[0], next(batches)[0], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("killed", [True, False])
def test_busy_workers_end_with_their_parent(killed):
    command = [sys.executable, "-c", BUSY_PARENT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        assert [has_ended(pid) for pid in pids] == [False, False]
        if killed:
            parent.kill()
    assert parent.returncode == (-9 if killed else 0)
    wait_until(lambda: all(has_ended(pid) for pid in pids))


def test_torch_runs_in_the_workers_of_a_threaded_parent():
    torch = pytest.importorskip("torch")

    def threaded_product(index):
        matrix = torch.eye(400) * index
        return (matrix @ matrix).sum().numpy()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = values(DataLoader(Computed(threaded_product), 2))  # starts the OpenMP pool
        for _ in GeneratorLoader(lambda: range(10), 1):  # keeps a Python thread alive
            assert values(DataLoader(Computed(threaded_product), 2, workers=2)) == expected
            break
    finally:
        torch.set_num_threads(threads)
