"""Whole `parity` commands, as a user waits for them."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from harness.results import Result
from harness.store import read_run

from .measuring import CASES, PARITY, Bench, Row, require

_SUITE = (*PARITY, "run", "--adapters", "dygraph,static,torch,paddle", "--skip-tags", "nightly")
"""A cold run takes minutes, so each is timed once."""
_ROUNDS = 2


def last_results(bench: Bench) -> list[Result]:
    return read_run(bench.folder / "parity-report").results


def require_passed(bench: Bench) -> None:
    results = last_results(bench)
    require(all(result.status == "pass" and not result.cached for result in results), "a cell did not run and pass")


@contextlib.contextmanager
def watching(bench: Bench, case: Path, adapters: str, wall: bool = False) -> Iterator[Callable[[], float]]:
    """Gives a function that edits a copy of the case, and times `parity run --watch` from there to its report.

    Unless on the `wall` clock, that is the workers' CPU time, which leaves out their imports and the report.
    """
    copy, text, edits = bench.folder / case.name, case.read_text(), itertools.count(1)
    copy.write_text(text)
    command = [*PARITY, "run", str(copy), "--adapters", adapters, "--no-cache", "--watch"]
    with subprocess.Popen(
        command, cwd=bench.folder, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:

        def wait() -> None:
            said = next((line for line in process.stderr or () if line.startswith(("Watching", "Error"))), "")
            require(said.startswith("Watching"), f"the watched run failed. {said}")

        def workers_time() -> float:
            return sum(sum(worker.cpu_times()[:4]) for worker in psutil.Process(process.pid).children())

        def edit() -> float:
            before, draft = last_results(bench)[0].digest, copy.with_suffix(".draft")
            draft.write_text(text.replace("lr: 0.001", f"lr: {0.001 + next(edits) * 1e-6:f}"))
            clock = time.perf_counter if wall else workers_time
            started = clock()
            draft.replace(copy)
            wait()
            seconds = clock() - started
            require(last_results(bench)[0].digest != before, "something other than the edit started a watched run")
            require_passed(bench)
            return seconds

        try:
            wait()
            yield edit
        finally:
            process.terminate()
            process.communicate()


def against_padiff(bench: Bench) -> Iterator[Row]:
    # PaDiff writes its logs beside the script.
    script = shutil.copy(Path(__file__).with_name("padiff_job.py"), bench.folder)
    case, adapters = CASES / "small_cnn.yaml", "torch,paddle"

    def padiff(threads: str) -> float:
        variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
        return bench.seconds(sys.executable, script, environment=os.environ | variables)

    def cold() -> float:
        seconds = bench.seconds(*PARITY, "run", case, "--adapters", adapters, "--no-cache")
        require_passed(bench)
        return seconds

    # Two workers use two cores, so PaDiff may too if that helps it.
    peers = {f"PaDiff, {count} thread{'s' * (count > 1)}": functools.partial(padiff, str(count)) for count in (1, 2)}
    # Nothing is watching yet, since its polling would take time from the side that uses both cores.
    times = bench.medians({"cold": cold, **peers}, _ROUNDS)
    peer = min(peers, key=times.__getitem__)
    yield Row("small_cnn on torch and paddle, cold", times["cold"], peer, times[peer], 0.85, "s")
    with watching(bench, case, adapters, wall=True) as edit:
        times = bench.medians({"edit": edit, peer: peers[peer]}, _ROUNDS)
    yield Row("the same after an edit, under --watch", times["edit"], peer, times[peer], 0.2, "s")


def suite(bench: Bench) -> Iterator[Row]:
    run = functools.partial(bench.cpu_seconds, *_SUITE, "-j", "1")
    cold, again = run(), bench.medians({"again": run})["again"]
    results = last_results(bench)
    cached = sum(result.cached for result in results)
    yield Row(f"the suite again ({cached:,} of {len(results):,} cells cached)", again, "its cold run", cold, 0.025)


def jobs(bench: Bench) -> Iterator[Row]:
    alone, paired = (bench.seconds(*_SUITE, "--no-cache", "-j", count) for count in "12")
    yield Row("the suite with -j 2", paired, "-j 1", alone, 0.6, "s")


def imports(bench: Bench) -> Iterator[Row]:
    for subcommand in ("--help", "check"):
        log = bench.output([sys.executable, "-X", "importtime", *PARITY[1:], subcommand])
        modules = re.findall(r"^import time:.*\| +(\w+)$", log, re.MULTILINE)
        require("click" in modules and not {"torch", "paddle"} & {*modules}, f"{subcommand} imports a framework")
        times = bench.medians({subcommand: functools.partial(bench.cpu_seconds, *PARITY, subcommand)})
        yield Row(f"parity {subcommand}", times[subcommand], "no framework imported")
