"""Hands cells to workers, and turns what comes back, or fails to, into results."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from multiprocessing.connection import wait

from harness.results import Result

from .cells import Cell
from .loaded import Loaded
from .process import Worker, WorkerLostError
from .protocol import Position
from .targets import Home, home_of
from .workers import Workers

_TICK_SECONDS = 0.05
_STARTS_TRIED = 2


@dataclass(frozen=True)
class Attempt:
    cell: Cell
    result: Result
    lost_at: Position | None = None
    """Where the worker was, if it died or hung on this cell."""
    worker: Worker | None = None
    """The one that answered."""
    loaded: Loaded | None = None
    """None if no worker could start."""


class Scheduler:
    """A cell waits for whichever worker of its framework is ready first."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._waiting: defaultdict[Home, deque[Cell]] = defaultdict(deque)
        self._running: dict[Worker, Cell] = {}
        self._failed_starts: Counter[Home] = Counter()
        self._start_failures: dict[Home, tuple[WorkerLostError, str | None]] = {}

    def __len__(self) -> int:
        return len(self._running) + sum(map(len, self._waiting.values()))

    def add(self, cell: Cell, *, urgent: bool = False) -> None:
        queue = self._waiting[home_of(cell.target.label)]
        queue.insert(0 if urgent else len(queue), cell)

    def advance(self) -> list[Attempt]:
        """Start what can start, wait a moment at most, and give what has ended."""
        if hopeless := self._hopeless():
            return hopeless
        self._dispatch()
        self._hire()
        starting = [worker for worker in self._workers.alive if not worker.ready]
        wait([worker.channel for worker in (*starting, *self._running)], _TICK_SECONDS)
        for worker in starting:
            self._follow_start(worker)
        attempts = [self._follow_cell(worker, cell) for worker, cell in list(self._running.items())]
        return [attempt for attempt in attempts if attempt]

    def abandon(self) -> None:
        for worker in self._running:
            if worker in self._workers.alive:
                self._workers.stop(worker)
        self._running.clear()

    def _homes(self) -> list[Home]:
        """The longest queue comes first, so that all frameworks finish together on few workers."""
        homes = [home for home, queue in self._waiting.items() if queue]
        return sorted(homes, key=lambda home: -len(self._waiting[home]))

    def _workers_at(self, home: Home) -> list[Worker]:
        return [worker for worker in self._workers.alive if home_of(worker.label) == home]

    def _dispatch(self) -> None:
        for home in self._homes():
            for worker in self._workers_at(home):
                if not worker.ready or worker.busy:
                    continue
                if not worker.alive:
                    self._workers.stop(worker)
                elif self._waiting[home] and len(self._running) < self._workers.settings.jobs:
                    cell = self._running[worker] = self._waiting[home].popleft()
                    worker.submit(cell.request())

    def _hire(self) -> None:
        """Each framework gets one worker at once, and more only while a job would stand idle."""
        for home in self._homes():
            if not self._workers_at(home):
                self._workers.start(self._waiting[home][0].target.label)
        starting = Counter(home_of(worker.label) for worker in self._workers.alive if not worker.ready)
        spare = self._workers.settings.jobs - len(self._running) - sum(starting[home] for home in self._homes())
        for home in self._homes():
            if spare > 0 and len(self._waiting[home]) > starting[home]:
                self._retire_a_spare()
                self._workers.start(self._waiting[home][0].target.label)
                spare -= 1

    def _retire_a_spare(self) -> None:
        """Or else each framework could come to hold `jobs` workers."""
        homes = Counter(home_of(worker.label) for worker in self._workers.alive)
        if homes.total() < self._workers.settings.jobs + len(homes):
            return
        for worker in self._workers.alive:
            if worker.ready and not worker.busy and homes[home_of(worker.label)] > 1:
                self._workers.retire(worker)
                return

    def _follow_start(self, worker: Worker) -> None:
        home = home_of(worker.label)
        try:
            worker.poll()
        except WorkerLostError as error:
            self._failed_starts[home] += 1
            self._start_failures[home] = error, worker.stderr()
            self._workers.stop(worker)
        else:
            if worker.ready:
                self._failed_starts[home] = 0

    def _hopeless(self) -> list[Attempt]:
        """The cells of a framework whose workers do not start."""
        attempts = []
        for home in self._homes():
            if self._failed_starts[home] >= _STARTS_TRIED and not any(w.ready for w in self._workers_at(home)):
                error, stderr = self._start_failures[home]
                for cell in self._waiting.pop(home):
                    result = cell.result(error.status, f"at start-up, {error}")
                    result.stderr = stderr
                    attempts.append(Attempt(cell, result))
        return attempts

    def _follow_cell(self, worker: Worker, cell: Cell) -> Attempt | None:
        try:
            answer = worker.poll()
        except WorkerLostError as error:
            result = cell.result(error.status, str(error))
            result.framework_version, result.stderr = worker.version, worker.stderr()
            result.seconds = round(worker.seconds, 4)
            position = worker.beacon.read()
            del self._running[worker]
            self._workers.stop(worker)
            return Attempt(cell, result, position, loaded=worker.loaded)
        if answer is None:
            return None
        del self._running[worker]
        result = Result.model_validate_json(answer)
        result.adapter = cell.target.label
        if result.status == "error":
            result.stderr = "\n".join(filter(None, [worker.stderr(), result.stderr])) or None
        # An error on a GPU can spoil its context for every later call.
        if worker.is_bloated(cell.device) or (result.status == "error" and cell.device != "cpu"):
            self._workers.retire(worker)
        return Attempt(cell, result, worker=worker, loaded=worker.loaded)
