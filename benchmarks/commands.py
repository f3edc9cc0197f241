"""Whole `parity` commands, as a user waits for them."""

import contextlib
import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.results import Result
from harness.store import read_run

from .measuring import CASES, PARITY, Bench, Row, require, timed

_SUITE_ADAPTERS = "dygraph,static,torch,paddle"
_ROUNDS = 2


def last_results(bench: Bench) -> list[Result]:
    return read_run(bench.folder / "parity-report").results


def passed_seconds(bench: Bench) -> float:
    """The time that the last run spent in its cells."""
    results = last_results(bench)
    require(all(result.status == "pass" and not result.cached for result in results), "a cell did not run and pass")
    return sum(result.seconds for result in results)


@contextlib.contextmanager
def watching(bench: Bench, case: Path, adapters: str) -> Iterator[Callable[[], float]]:
    """Gives a function that edits a copy of the case, and times `parity run --watch` from there to its report."""
    copy, text, edits = bench.folder / case.name, case.read_text(), itertools.count(1)
    copy.write_text(text)
    command = [*PARITY, "run", str(copy), "--adapters", adapters, "--no-cache", "--watch"]
    with subprocess.Popen(
        command, cwd=bench.folder, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:

        def wait() -> None:
            said = next((line for line in process.stderr or () if line.startswith(("Watching", "Error"))), "")
            require(said.startswith("Watching"), f"the watched run failed. {said}")

        def edit() -> float:
            before, draft = last_results(bench)[0].digest, copy.with_suffix(".draft")
            draft.write_text(text.replace("lr: 0.001", f"lr: {0.001 + next(edits) * 1e-6:f}"))
            draft.replace(copy)
            seconds = timed(wait)
            require(last_results(bench)[0].digest != before, "something other than the edit started a watched run")
            passed_seconds(bench)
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
        passed_seconds(bench)
        return seconds

    # Two workers use two cores, so PaDiff may too if that helps it.
    peers = {f"PaDiff, {count} thread{'s' * (count > 1)}": functools.partial(padiff, str(count)) for count in (1, 2)}
    # Nothing is watching yet, since its polling would take time from the side that uses both cores.
    times = bench.medians({"cold": cold, **peers}, _ROUNDS)
    peer = min(peers, key=times.__getitem__)
    yield Row("small_cnn on torch and paddle, cold", times["cold"], peer, times[peer], 0.85)
    with watching(bench, case, adapters) as edit:
        times = bench.medians({"edit": edit, peer: peers[peer]}, _ROUNDS)
    yield Row("the same after an edit, under --watch", times["edit"], peer, times[peer], 0.2)


def suite(bench: Bench) -> Iterator[Row]:
    """A cold run takes minutes, so there is one for each number of jobs, without the cases tagged `nightly`."""
    command = (*PARITY, "run", "--adapters", _SUITE_ADAPTERS, "--skip-tags", "nightly")
    alone = bench.seconds(*command, "-j", "1", "--cache-dir", "unused-cache")
    paired = bench.seconds(*command, "-j", "2")
    again = bench.medians({"again": lambda: bench.seconds(*command, "-j", "2")})["again"]
    results = last_results(bench)
    cached = sum(result.cached for result in results)
    yield Row(f"the suite with -j 2 ({len(results):,} cells)", paired, "-j 1", alone, 0.6)
    yield Row(f"the suite again ({cached:,} cells cached)", again, "its cold run, -j 2", paired, 0.05)


def imports(bench: Bench) -> Iterator[Row]:
    for subcommand in ("--help", "check"):
        log = bench.output([sys.executable, "-X", "importtime", *PARITY[1:], subcommand])
        modules = re.findall(r"^import time:.*\| +(\w+)$", log, re.MULTILINE)
        require("click" in modules and not {"torch", "paddle"} & {*modules}, f"{subcommand} imports a framework")
        times = bench.medians({subcommand: functools.partial(bench.seconds, *PARITY, subcommand)})
        yield Row(f"parity {subcommand}", times[subcommand], "no framework imported")
