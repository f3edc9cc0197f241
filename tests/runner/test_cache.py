"""The result cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.case import load_cases
from harness.known.record import KnownDifferences
from harness.runner.cache import CacheKeys, ResultCache
from harness.runner.cells import Cell
from harness.runner.environment import describe_environment
from harness.runner.process import inherited_variables
from harness.runner.settings import Settings
from harness.runner.targets import find_targets, fingerprints
from harness.runner.workers import Workers
from support.projects import CASE, KNOWN_CRASH

RUN = ("--adapters", "hazardous", "-j", "1")


def cached(project):
    return {result.case: result.cached for result in project.report().results}


def test_a_fully_cached_run_starts_no_worker_and_gives_the_same_results(project, monkeypatch):
    project.write("fine")
    project.write("wrong")
    assert project.run(*RUN).exit_code == 1
    first = project.report().results
    monkeypatch.setattr(Workers, "start", lambda *_: pytest.fail("a worker was started"))
    project.write("fine", "# only a comment\n")
    outcome = project.run(*RUN)
    assert (outcome.exit_code, "2 of 2 cells from the cache" in outcome.stdout) == (1, True)
    assert project.report().results == [result.model_copy(update={"cached": True}) for result in first]


def test_the_cache_s_folder_is_listed_once_and_not_for_each_cell(project, monkeypatch):
    for name in ("fine", "also_fine", "third"):
        project.write(name)
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: listed.append(folder.name) or glob(folder, pattern))
    assert project.run(*RUN).exit_code == 0
    assert listed.count(".parity-cache") == 1


def test_crashes_errors_and_flaky_results_are_not_stored(project):
    for name in ("fine", "flaky", "raise"):
        project.write(name)
    project.run(*RUN)
    assert project.statuses() == {"fine": "pass", "flaky": "crash", "raise": "error"}
    project.run(*RUN)
    assert cached(project) == {"fine": True, "flaky": False, "raise": False}
    project.write("known_differences", text=KNOWN_CRASH)
    project.run(*RUN)
    assert not any(cached(project).values())


def test_a_cache_that_cannot_be_written_costs_only_a_warning(project):
    project.write("fine")
    outcome = project.run(*RUN, "--cache-dir", "cases/fine.yaml")
    assert (outcome.exit_code, "cannot write the cache" in outcome.stderr) == (0, True)


def cache_and_cell(project, device="cpu", folder="cache", known="", **options):
    settings = Settings(**options)
    (case,), targets = load_cases(project.cases / "a.yaml"), find_targets(["elsewhere"], settings)
    keys = CacheKeys(fingerprints(targets), settings, describe_environment(settings, device), known)
    return ResultCache(project.root / folder, keys), Cell(case.origin, case.hash, targets[0], device)


@pytest.fixture
def entry(project):
    np.save(project.cases / "x.npy", np.ones((4, 3)))
    project.write("a", text=CASE.replace("[4, 3]", "[4, 3], file: x.npy"))
    (project.site / "elsewhere").mkdir()
    (project.site / "elsewhere/__init__.py").touch()
    cache, cell = cache_and_cell(project)
    cache.put(cell, cell.result("fail", "wrong"))
    cache, cell = cache_and_cell(project, jobs=4)
    assert cache.get(cell).status == "fail"
    return next((project.root / "cache").glob("[!.]*"))


def append(path, text):
    path.write_text(path.read_text() + text)


CHANGES = {
    "case": lambda project: append(project.cases / "a.yaml", "seed: 5\n"),
    "data": lambda project: np.save(project.cases / "x.npy", np.zeros((4, 3))),
    "adapter": lambda project: append(project.site / "hazards.py", "# edited\n"),
    "framework": lambda project: (project.site / "elsewhere/kernels.so").write_text("rebuilt"),
    "library": lambda project: project.install("other", {}),
    "new module": lambda project: (project.site / "fast_kernels.py").touch(),
    "threads": lambda project: {"threads": 2},
    "device": lambda project: {"device": "cuda"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_result_depends_on_is_a_miss(project, entry, change):
    options = CHANGES[change](project)
    cache, cell = cache_and_cell(project, **(options if isinstance(options, dict) else {}))
    assert cache.get(cell) is None


def test_a_frameworks_flag_is_a_miss(project, entry, monkeypatch):
    monkeypatch.setenv("FLAGS_use_onednn", "1")
    cache, cell = cache_and_cell(project)
    assert cache.get(cell) is None


def test_any_variable_that_a_worker_gets_is_a_miss(project, entry, monkeypatch):
    monkeypatch.setenv("SHLVL", "77")
    cache, cell = cache_and_cell(project)
    assert (cache.get(cell).status, "SHLVL" in inherited_variables()) == ("fail", False)
    monkeypatch.setenv("MY_KERNELS", "fast")
    cache, cell = cache_and_cell(project)
    assert cache.get(cell) is None


BACKEND = """\
import ctypes, os, pathlib
import helper.numbers

def __getattr__(name):
    if name != "VERSION":
        raise AttributeError(name)
    library = ctypes.CDLL(os.path.abspath("build/libkernels.so.1"))
    table = pathlib.Path("build/table.txt").read_text()
    return f"{library.version()}.{helper.numbers.MINOR}.{table}"
"""


def build_library(project, version, name):
    source = f"int version(void) {{ return {version}; }}"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", project.root / "build" / name]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it builds a shared library")
@pytest.mark.nightly
def test_a_library_helper_or_file_that_the_backend_loaded_is_in_the_key(project):
    project.write("a")
    build, helper = project.root / "build", project.site / "helper"
    for folder in (build, helper):
        folder.mkdir()
    (project.site / "elsewhere.py").write_text(BACKEND)
    (helper / "numbers.py").write_text("MINOR = 0\n")
    (build / "table.txt").write_text("0")
    build_library(project, 1, "first.so")
    build_library(project, 2, "second.so")
    (build / "libkernels.so.1").symlink_to("first.so")

    def run():
        project.run("--adapters", "elsewhere", "-j", "1")
        (result,) = project.report().results
        return result.framework_version, result.cached

    assert [run(), run()] == [("1.0.0", False), ("1.0.0", True)]
    (build / "libkernels.so.1").unlink()
    (build / "libkernels.so.1").symlink_to("second.so")
    assert run() == ("2.0.0", False)
    for file in (build / "second.so", helper / "numbers.py", build / "table.txt"):
        cache, cell = cache_and_cell(project, folder=".parity-cache", known=KnownDifferences.load([]).fingerprint)
        assert cache.get(cell)
        # As `cp -p` would leave it: the same size and time of modification.
        before = file.stat()
        file.write_bytes(file.read_bytes())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert run() == ("2.0.0", False)


def test_a_backend_that_starts_another_program_is_not_cached(project):
    project.write("a")
    (project.site / "elsewhere.py").write_text("import os\nos.system('true')\nVERSION = '1'\n")
    assert project.run("--adapters", "elsewhere", "-j", "1").exit_code == 0
    assert not (project.root / ".parity-cache").exists()


def test_a_damaged_entry_is_a_miss(project, entry):
    cache, cell = cache_and_cell(project)
    content = entry.read_bytes()
    for damaged in (b"", b"\xff\n\xfe", content[:-9], content.replace(b'"fail"', b'"pass"')):
        entry.write_bytes(damaged)
        assert cache.get(cell) is None
