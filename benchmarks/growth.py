"""What ten times the work costs, in time and in memory."""

import contextlib
import dataclasses
import functools
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from harness import engine
from harness.support.yaml_text import case_text

from .commands import require_passed, watching
from .contender import Contender
from .measuring import CASES, PARITY, Bench, Row, require, timed
from .steps import step_milliseconds
from .trainings import jobs

_FLAT = 1.15
"""What counts as no growth, given the noise."""


@dataclasses.dataclass(frozen=True)
class _Size:
    steps: int = 10
    depth: int = 4
    batch: int = 64
    cases: int = 1


def _write_cases(folder: Path, size: _Size) -> Path:
    layers: list[Any] = [{"op": "linear", "out_features": 64}, {"op": "layer_norm"}, {"op": "tanh"}] * size.depth
    head: list[Any] = [
        {"op": "linear", "name": "out", "out_features": 10},
        {"op": "cross_entropy", "inputs": ["out", "label"]},
    ]
    case = {
        "inputs": {"x": {"shape": [size.batch, 64]}, "label": {"shape": [size.batch], "dtype": "int64", "high": 10}},
        "model": layers + head,
        "train": {"steps": size.steps, "optimizer": {"type": "adam", "lr": 0.001}},
    }
    folder.mkdir()
    for seed in range(size.cases):
        (folder / f"case_{seed}.yaml").write_text(case_text(case | {"seed": seed}))
    return folder


def _command(cases: Path, adapter: str = "static") -> list[str]:
    return [*PARITY, "run", str(cases), "--adapters", adapter, "--no-cache", "-j", "1"]


def _cell_seconds(bench: Bench, cases: Path) -> float:
    (case,) = cases.iterdir()
    with watching(bench, case, "static") as edit:
        return bench.medians({"cell": edit})["cell"]


def _peak_megabytes(bench: Bench, cases: Path, adapter: str = "static") -> float:
    """Of the command and its worker together."""
    peak = 0
    with psutil.Popen(_command(cases, adapter), cwd=bench.folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.01)
    require(process.returncode == 0, f"the run of {cases} failed")
    require_passed(bench)
    return peak / 1e6


def _tenfold(bench: Bench, what: str, small: _Size) -> Iterator[Row]:
    count = getattr(small, what)
    sizes = small, dataclasses.replace(small, **{what: 10 * count})
    few, many = (_write_cases(bench.folder / f"{what}-{getattr(size, what)}", size) for size in sizes)
    if what == "cases":
        times = bench.medians({each: functools.partial(bench.cpu_seconds, *_command(each)) for each in (few, many)})
    else:
        times = {each: _cell_seconds(bench, each) for each in (few, many)}
    yield Row(f"time, {what} {10 * count}", times[many], f"{what} {count}", times[few], 10)
    if what in ("steps", "cases"):
        peaks = _peak_megabytes(bench, many), _peak_megabytes(bench, few)
        yield Row(f"memory, {what} {10 * count}", peaks[0], f"{what} {count}", peaks[1], _FLAT, "MB")


def memory(bench: Bench) -> Iterator[Row]:
    peak = _peak_megabytes(bench, CASES / "transformer.yaml", "torch")
    yield Row("a six-layer transformer on torch", peak, "the limit", 1300, 1, "MB")


def _unroll(ops: int) -> None:
    cell, main, startup = engine.Linear(8, 8), engine.Program(), engine.Program()
    with engine.building(main, startup):
        hidden: Any = engine.placeholder("x", (4, 8))
        for _ in range(ops // 2):
            hidden = engine.functional.tanh(cell(hidden))
        loss = hidden.sum()
        engine.SGD(cell.parameters()).minimize(loss)
    executor = engine.Executor()
    executor.run(startup)
    (value,) = executor.run(main, {"x": np.ones((4, 8), np.float32)}, [loss])
    require(bool(np.isfinite(value)), "the unrolled graph gave no number")


def growth(bench: Bench) -> Iterator[Row]:
    for what in ("steps", "depth", "batch"):
        yield from _tenfold(bench, what, _Size())
    yield from _tenfold(bench, "cases", _Size(steps=2, depth=1, cases=20))

    unrolling = {ops: functools.partial(_unroll, ops) for ops in (1000, 10_000)}
    times = bench.medians({ops: functools.partial(timed, work, time.process_time) for ops, work in unrolling.items()})
    yield Row("build and run 10,000 unrolled ops", times[10_000], "1,000 ops", times[1000], 10)

    with Contender("in_engine.static") as small, Contender("in_engine.static") as large:
        small.prepare(jobs.rnn_job(sparse=True))
        large.prepare(jobs.rnn_job(sparse=True, words=1_000_000))
        steps = step_milliseconds(bench, {"small": small, "large": large}, 50)
    yield Row("a sparse step, 1,000,000 rows", steps["large"], "1,000 rows", steps["small"], _FLAT, "CPU ms")
