"""The result cache."""

import numpy as np
import pytest

from harness.case import load_cases
from harness.runner.cache import Keys, Shelf
from harness.runner.cells import Cell
from harness.runner.crew import Crew
from harness.runner.environment import describe_environment
from harness.runner.settings import Settings
from harness.runner.targets import find_targets, fingerprints
from support.projects import CASE, KNOWN_CRASH

RUN = ("--adapters", "hazardous", "-j", "1")


def cached(project):
    return {result.case: result.cached for result in project.report().results}


def test_a_fully_cached_run_starts_no_worker_and_gives_the_same_results(project, monkeypatch):
    project.write("fine")
    project.write("wrong")
    assert project.run(*RUN).exit_code == 1
    first = project.report().results
    monkeypatch.setattr(Crew, "start", lambda *_: pytest.fail("a worker was started"))
    project.write("fine", "# only a comment\n")
    outcome = project.run(*RUN)
    assert (outcome.exit_code, "2 of 2 cells from the cache" in outcome.stdout) == (1, True)
    assert project.report().results == [result.model_copy(update={"cached": True}) for result in first]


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


def shelf_and_cell(project, device="cpu", **options):
    settings = Settings(**options)
    (case,), targets = load_cases(project.cases / "a.yaml"), find_targets(["elsewhere"], settings)
    keys = Keys(fingerprints(targets), settings, describe_environment(settings, device), "")
    return Shelf(project.root / "shelf", keys), Cell(case.origin, case.hash, targets[0], device)


@pytest.fixture
def entry(project):
    np.save(project.cases / "x.npy", np.ones((4, 3)))
    project.write("a", text=CASE.replace("[4, 3]", "[4, 3], file: x.npy"))
    (project.site / "elsewhere").mkdir()
    (project.site / "elsewhere/__init__.py").touch()
    shelf, cell = shelf_and_cell(project)
    shelf.put(cell, cell.result("fail", "wrong"))
    shelf, cell = shelf_and_cell(project, jobs=4)
    assert shelf.get(cell).status == "fail"
    return next((project.root / "shelf").glob("[!.]*"))


def append(path, text):
    path.write_text(path.read_text() + text)


CHANGES = {
    "case": lambda project: append(project.cases / "a.yaml", "seed: 5\n"),
    "data": lambda project: np.save(project.cases / "x.npy", np.zeros((4, 3))),
    "adapter": lambda project: append(project.site / "hazards.py", "# edited\n"),
    "framework": lambda project: (project.site / "elsewhere/kernels.so").write_text("rebuilt"),
    "library": lambda project: project.install("other", {}),
    "threads": lambda project: {"threads": 2},
    "device": lambda project: {"device": "cuda"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_result_depends_on_is_a_miss(project, entry, change):
    options = CHANGES[change](project)
    shelf, cell = shelf_and_cell(project, **(options if isinstance(options, dict) else {}))
    assert shelf.get(cell) is None


def test_a_frameworks_flag_is_a_miss(project, entry, monkeypatch):
    monkeypatch.setenv("FLAGS_use_onednn", "1")
    shelf, cell = shelf_and_cell(project)
    assert shelf.get(cell) is None


def test_any_variable_ends_a_cached_skip_and_nothing_else(project, entry, monkeypatch):
    monkeypatch.setenv("MY_OPT_IN", "0")
    shelf, cell = shelf_and_cell(project)
    assert shelf.get(cell).status == "fail"
    shelf.put(cell, cell.result("skipped", "set MY_OPT_IN=1"))
    assert shelf.get(cell).status == "skipped"
    monkeypatch.setenv("MY_OPT_IN", "1")
    shelf, cell = shelf_and_cell(project)
    assert shelf.get(cell) is None


def test_a_damaged_entry_is_a_miss(project, entry):
    shelf, cell = shelf_and_cell(project)
    content = entry.read_bytes()
    for damaged in (b"", b"\xff\n\xfe", content[:-9], content.replace(b'"fail"', b'"pass"')):
        entry.write_bytes(damaged)
        assert shelf.get(cell) is None
