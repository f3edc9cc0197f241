"""What every benchmark shares: taking turns, running `parity`, and the row that it reports."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

CASES = Path(__file__).parent / "cases"
PARITY = (sys.executable, "-m", "harness")

_Name = TypeVar("_Name")


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    against: str
    theirs: float | None = None
    target: float | None = None
    """The largest ratio that will do."""
    unit: str = "CPU s"


@dataclass(frozen=True)
class Bench:
    folder: Path
    """An empty folder, in which commands run."""
    repeats: int

    def medians(self, contenders: Mapping[_Name, Callable[[], float]], rounds: int = 1) -> dict[_Name, float]:
        """Each contender measures itself. They take turns, so that a slow spell falls on all alike."""
        turns = [[measure() for measure in contenders.values()] for _ in range(self.repeats * rounds)]
        return dict(zip(contenders, map(statistics.median, zip(*turns, strict=True)), strict=True))

    def seconds(self, *command: str | Path, environment: Mapping[str, str] | None = None) -> float:
        """On the wall clock, of a whole process, which must succeed."""
        return timed(lambda: self.output(command, environment))

    def cpu_seconds(self, *command: str | Path) -> float:
        """Of a whole process and its workers."""
        return timed(lambda: self.output(command), _children_time)

    def output(self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> str:
        done = subprocess.run(
            command, cwd=self.folder, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}")
        return done.stdout


def timed(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def _children_time() -> float:
    times = os.times()
    return times.children_user + times.children_system


def require(condition: bool, problem: str) -> None:
    """A time means nothing if the work was not done."""
    if not condition:
        raise RuntimeError(problem)
