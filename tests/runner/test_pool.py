"""Each fault is caused for real, in a real worker."""

import itertools
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from harness.case import load_cases
from harness.case.load import build_case
from harness.case.model import Origin
from harness.known.difference import Difference
from harness.known.record import KnownDifferences
from harness.runner import process
from harness.runner.pool import Pool, Settings
from harness.runner.protocol import BEACON_SIZE, Beacon
from support.projects import CASE, are_gone, wait_for

ONCE = Settings(rerun=False)


def run(project, *names, settings=ONCE, adapter="hazardous"):
    with Pool(settings) as pool:
        return list(pool.run(project.load(*names), [adapter]))


def place(result):
    (finding,) = result.findings
    return finding.check, finding.step, finding.node, finding.op, finding.phase


def test_a_death_becomes_that_cells_result_and_the_rest_goes_on(project):
    segfault, kill, left, fine = run(project, "family_segfault", "kill", "exit", "fine")
    assert [each.status for each in (segfault, kill, left, fine)] == ["crash", "crash", "crash", "pass"]
    assert "SIGSEGV" in segfault.reason
    assert "SIGKILL" in kill.reason
    assert "status 3" in left.reason
    assert "last words" in segfault.stderr
    assert "in befall" in segfault.stderr
    assert kill.stderr is None
    for result in (segfault, kill, left):
        assert place(result) == ("fault", 1, "fc", "linear", "backward")
        assert result.framework_version == fine.framework_version
    wait_for(lambda: are_gone(project.family()))


def test_a_hang_times_out_and_shows_where(project):
    with Pool(Settings(timeout=4, rerun=False)) as pool:
        (result,) = pool.run(project.load("family_hang"), ["hazardous"])
        assert result.status == "timeout"
        assert place(result) == ("fault", 1, "fc", "linear", "backward")
        assert "in hang" in result.stderr
        wait_for(lambda: are_gone(project.family()))


def test_the_timeout_counts_from_the_last_progress(project, monkeypatch):
    worker = process.Worker("hazardous", Settings(timeout=10))
    try:
        wait_for(lambda: worker.poll() or worker.ready)
        worker.busy, now = True, time.monotonic()
        monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: now, sleep=time.sleep))
        for step in range(3):
            now += 9
            worker.beacon.announce(step, None, "update")
            assert worker.poll() is None
        now += 11
        with pytest.raises(process.WorkerLostError, match="no progress for 10 s"):
            worker.poll()
    finally:
        worker.stop()


def test_the_memory_limit_stops_a_hog_and_a_leak_harms_no_later_case(project):
    leaks = [f"leak-{index}" for index in range(3)]
    hog, *rest = run(project, "hog", *leaks, settings=Settings(memory_limit=400 << 20, rerun=False))
    assert (hog.status, place(hog)[1:3]) == ("crash", (1, "fc"))
    assert "memory limit of 400 MiB" in hog.reason
    assert [result.status for result in rest] == ["pass"] * 3
    assert len({pid for case, pid in project.log() if case != "hog"}) > 1


@pytest.mark.parametrize(("device", "workers"), [("cpu", 2), ("cuda", 1)])
def test_loading_the_libraries_of_a_gpu_does_not_cost_a_worker(project, monkeypatch, device, workers):
    sizes = itertools.chain([0], itertools.repeat(2 << 30))
    monkeypatch.setattr(process.Worker, "_resident", staticmethod(lambda processes: next(sizes)))
    with Pool(ONCE) as pool:
        list(pool.run(project.load("fine-0", "fine-1"), ["hazardous"], device))
    assert len({pid for _, pid in project.log()}) == workers


def test_one_worker_serves_case_after_case_whatever_they_print_or_raise(project):
    noisy, raised, wrong, fine = run(project, "noisy", "raise", "wrong", "fine")
    assert [each.status for each in (noisy, raised, wrong, fine)] == ["pass", "error", "fail", "pass"]
    assert "the kernel gave up" in raised.reason
    assert "about to raise" in raised.stderr
    assert "noise" not in raised.stderr
    assert fine.seconds > 0
    (pid,) = {pid for _, pid in project.log()}
    assert are_gone([pid])


def test_a_failure_that_does_not_repeat_is_flaky_and_still_a_failure(project):
    flaky, wrong, fine = run(project, "flaky", "wrong", "fine", settings=Settings())
    assert (flaky.status, flaky.flaky) == ("crash", True)
    assert (wrong.status, wrong.flaky) == ("fail", False)
    assert (fine.status, fine.flaky) == ("pass", False)


@pytest.mark.parametrize(
    ("module", "status", "said"),
    [("raise OSError('no libfoo')", "error", "no libfoo"), ("import os; os.abort()", "crash", "SIGABRT")],
)
def test_a_framework_that_cannot_start_is_tried_twice_not_once_a_case(project, module, status, said):
    (project.site / "elsewhere.py").write_text(
        f"import os\nprint(os.getpid(), file=open('importers', 'a'), flush=True)\n{module}\n"
    )
    results = run(project, "a", "b", "c", adapter="elsewhere", settings=Settings())
    assert [(result.status, said in result.reason) for result in results] == [(status, True)] * 3
    assert len(set((project.root / "importers").read_text().split())) == 2


def test_a_worker_that_dies_while_idle_is_not_blamed_on_the_next_case(project):
    with Pool(ONCE) as pool:
        list(pool.run(project.load("first"), ["hazardous"]))
        pid = int(project.log()[0][1])
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: are_gone([pid]))
        assert [result.status for result in pool.run(project.load("second"), ["hazardous"])] == ["pass"]


def test_endless_cases_from_memory_are_read_lazily_and_the_pool_can_be_nested(project):
    (model,) = project.load("model")
    seeds = itertools.count()
    cases = (
        build_case(Origin(f"made-{seed}", model.origin.document | {"seed": seed}, project.cases / "none"))
        for seed in seeds
    )
    with Pool(ONCE) as pool:
        results = pool.run(cases, ["dygraph", "static"])
        for result in itertools.islice(results, 4):
            assert result.status == "pass"
            assert [inner.case for inner in pool.run([model], ["static"])] == ["model"]
        results.close()
        assert len([child for child in psutil.Process().children() if "dygraph" in child.cmdline()]) == 1
    assert next(seeds) < 8


def test_a_deadline_ends_a_hanging_cell_without_a_result(project):
    with Pool() as pool:
        list(pool.run(project.load("fine"), ["hazardous"]))
        assert list(pool.run(project.load("hang"), ["hazardous"], deadline=time.monotonic() + 1)) == []
        assert are_gone([project.log()[0][1]])


def test_data_that_changes_during_a_run_is_an_error_not_a_result_under_the_old_hash(project):
    np.save(project.cases / "x.npy", np.ones((4, 3)))
    cases = load_cases(project.write("a", text=CASE.replace("[4, 3]", "[4, 3], file: x.npy")))
    np.save(project.cases / "x.npy", np.zeros((4, 3)))
    with Pool(ONCE) as pool:
        (result,) = pool.run(cases, ["dygraph"])
    assert (result.status, "data changed" in result.reason) == ("error", True)


def test_the_beacon_keeps_any_name(tmp_path):
    with (tmp_path / "beacon").open("w+b") as file:
        file.truncate(BEACON_SIZE)
        beacon = Beacon(file.fileno())
    assert beacon.read() == (0, 0, None, "forward")
    beacon.announce(7, "层" * 1000, "backward")
    assert beacon.read().node.startswith("层" * 300)
    beacon.announce(8, "é", "state")
    assert beacon.read() == (2, 8, "é", "state")


@pytest.mark.parametrize("damages", [False, True])
def test_a_worker_is_replaced_after_a_difference_that_damages_memory(project, damages):
    entry = {"id": "raises", "adapters": "hazardous", "versions": ">=0", "op": "linear", "reason": "It always has."}
    known = KnownDifferences([Difference(**entry, status="error", message="gave up", damages_memory=damages)])
    with Pool(ONCE, known) as pool:
        results = list(pool.run(project.load("raise", "fine"), ["hazardous"]))
    assert [result.status for result in results] == ["known", "pass"]
    assert len({pid for _, pid in project.log()}) == 1 + damages


def test_a_worker_is_replaced_after_a_case_that_could_have_crashed_of_damage(project):
    entry = {"id": "overrun", "adapters": "hazardous", "versions": ">=0", "op": "nll_loss", "reason": "It always has."}
    when = {"ignored_labels": True}
    known = KnownDifferences([Difference(**entry, status="crash", message="SIG", when=when, damages_memory=True)])
    text = "inputs: {x: {shape: [2, 3]}, y: {values: [0, %d], dtype: int64}}\nmodel: [{op: nll_loss, inputs: [x, y]}]"
    files = [project.write(f"fine-{at}", text=text % label) for at, label in enumerate([1, -100, 2])]
    with Pool(ONCE, known) as pool:
        results = list(pool.run([case for file in files for case in load_cases(file)], ["hazardous"]))
    assert [result.status for result in results] == ["pass"] * 3
    first, second, third = (pid for _, pid in project.log())
    assert first == second != third
