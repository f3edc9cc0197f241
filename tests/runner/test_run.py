"""`parity run`, in this process, with real workers."""

import shlex
import subprocess
import sys

import pytest

from harness.errors import InputError
from harness.gate import judge, merge_runs
from harness.runner import suite
from harness.runner.targets import default_labels
from harness.runner.workers import Workers
from support.projects import CASE, KNOWN_CRASH

MATRIX = "matrix: {seed: [1, 2]}\nseed: $seed\n"


@pytest.mark.nightly
def test_a_run_fills_in_the_report_and_does_not_depend_on_jobs(project):
    project.write("a", "tags: [quick]\n")
    project.write("b", MATRIX)
    runs = []
    for jobs in ("1", "3"):
        outcome = project.run("--adapters", "dygraph,static", "-j", jobs, "--no-cache")
        assert (outcome.exit_code, outcome.stderr) == (0, "")
        runs.append(project.report())
    run = runs[0]
    assert [result.cell[:2] for result in run.results] == [
        (case, adapter) for case in ("a", "b[seed=1]", "b[seed=2]") for adapter in ("dygraph", "static")
    ]
    assert [result.nudge_drift is not None for result in run.results] == [True, False] * 3
    assert (run.complete, run.adapters, run.cases["a"].tags) == (True, ["dygraph", "static"], ["quick"])
    assert {"linear", "sgd"} <= set(run.catalogue)
    assert {"python", "numpy", "threads", "device", "processor"} <= set(run.environment)
    varying = {"started": True, "results": {"__all__": {"seconds"}}}
    assert runs[0].model_dump(exclude=varying) == runs[1].model_dump(exclude=varying)
    assert not (project.root / ".parity-cache").exists()


def test_a_failure_exits_1_and_its_command_repeats_that_variant_alone(project):
    project.write("wrong-it's", MATRIX)
    outcome = project.run("--adapters", "dygraph,hazardous", "--threads", "2", "-j", "1")
    assert outcome.exit_code == 1
    failed = project.report().results[-1]
    assert (failed.status, failed.flags["threads"]) == ("fail", "2")
    assert failed.command in outcome.stdout
    before = project.report()
    assert project.run(*shlex.split(failed.command)[2:]).exit_code == 1
    assert project.report() == before
    (again,) = project.report("parity-repeat").results
    assert again.command.split("--out ")[1].split()[0] != "parity-repeat"
    assert (again.cell, again.findings, again.flags) == (failed.cell, failed.findings, failed.flags)


def test_a_record_among_the_cases_makes_a_crash_known_unless_strict(project):
    project.write("segfault")
    project.write("known_differences", text=KNOWN_CRASH)
    assert project.run("--adapters", "hazardous").exit_code == 0
    assert project.statuses() == {"segfault": "known"}
    assert project.run(*map(str, project.cases.glob("*.yaml")), "--adapters", "hazardous", "--strict").exit_code == 1
    assert project.statuses() == {"segfault": "known"}


def test_a_missing_framework_is_a_skip_only_if_nobody_named_it(project, monkeypatch):
    project.write("a")
    outcome = project.run("--adapters", "dygraph,elsewhere")
    assert (outcome.exit_code, "elsewhere was asked for" in outcome.stdout) == (1, True)
    assert [result.status for result in project.report().results] == ["pass", "skipped"]
    assert "pip install elsewhere" in project.report().results[1].reason
    assert not judge(project.report()).passed
    monkeypatch.setattr("harness.runner.targets.default_labels", lambda warn: ["dygraph", "elsewhere"])
    assert project.run().exit_code == 0
    monkeypatch.setattr("harness.runner.targets.default_labels", lambda warn: ["elsewhere"])
    outcome = project.run()
    assert (outcome.exit_code, "Nothing ran" in outcome.stdout) == (1, True)


def test_a_missing_device_is_not_green(project, monkeypatch):
    project.write("a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = project.run("--adapters", "dygraph", "--device", "cuda")
    assert (outcome.exit_code, "dygraph/cuda was asked for" in outcome.stdout) == (1, True)


def test_every_bad_file_is_reported_and_nothing_runs(project):
    project.write("fine")
    project.write("sub/fine")
    project.write("empty", text="")
    project.write("typo", text=CASE.replace("tanh", "tahn"))
    outcome = project.run("cases", "absent.yaml", "--adapters", "hazardous")
    assert outcome.exit_code == 2
    for said in ("4 bad files", "empty.yaml", "typo.yaml:5", "absent.yaml", "also a case named 'fine'"):
        assert said in outcome.stderr
    assert project.log() == []
    assert not (project.root / "parity-report").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--adapters trch", "did you mean 'torch'"),
        ("--adapters dygraph,", "empty"),
        ("--adapters dygraph@old", "unknown interpreter 'old'"),
        ("--python old=/no/python", "not a program"),
        ("--python old=false --adapters dygraph@old", "needs parity-harness"),
        ("--shard 3/2", "I/N"),
        ("--shard 0/2", "I/N"),
        ("--timeout nan", "positive"),
        ("--memory-limit lots", "800M"),
        ("--data-dir absent", "not a folder"),
        ("--known absent.yaml", "absent.yaml"),
        ("--tags quik", "did you mean 'quick'"),
        ("--skip-tags quik", "did you mean 'quick'"),
        ("-k a -k zzz", "-k 'zzz'"),
        ("--known site", "holds no .yaml"),
        (f"--python old={sys.executable}", "no adapter runs under"),
        ("--case b", "unknown case 'b'"),
        ("-k zzz", "leave no case"),
        ("--out cases/a.yaml", "not a folder"),
    ],
)
def test_bad_usage_exits_2(project, arguments, said):
    project.write("a", "tags: [quick]\n")
    outcome = project.run("--adapters", "elsewhere", "--resume", *arguments.split())
    assert outcome.exit_code == 2
    assert said in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("-k CONV", ["conv[seed=1]", "conv[seed=2]"]),
        ("-k [seed=2] -k n*m", ["conv[seed=2]", "norm"]),
        ("--case conv", ["conv[seed=1]", "conv[seed=2]"]),
        ("--case conv[seed=1]", ["conv[seed=1]"]),
        ("--tags slow,quick --skip-tags big", ["norm"]),
    ],
)
def test_filters(project, arguments, names):
    project.write("conv", MATRIX + "tags: [slow, big]\n")
    project.write("norm", "tags: [quick]\n")
    project.write("rest")
    project.run("--adapters", "elsewhere", "--resume", *arguments.split())
    assert list(project.statuses()) == list(project.report().cases) == names


def test_shards_share_out_every_case_once(project):
    paths = [str(project.write(name)) for name in "abcde"]
    for index in (1, 2, 3):
        paths.reverse()
        project.run(*paths, "--adapters", "elsewhere", "--resume", "--shard", f"{index}/3", "--out", str(index))
    parts = [project.report(out) for out in "123"]
    assert [len(part.results) for part in parts] == [2, 2, 1]
    assert [result.case for result in merge_runs(parts).results] == list("abcde")


def test_shards_of_different_selections_do_not_merge_and_an_empty_one_does(project):
    for name in ("a1", "a2", "b1", "b2"):
        project.write(name)

    def shard(share, out, *more):
        outcome = project.run("--adapters", "elsewhere", "--resume", "--shard", share, "--out", out, *more)
        return outcome.exit_code, project.report(out)

    first = shard("1/2", "first")[1]
    for more in (["-k", "a"], ["--device", "cuda"], ["--sweep"]):
        with pytest.raises(InputError, match="one selection"):
            merge_runs([first, shard("2/2", "second", *more)[1]])
    (missing, full), (status, empty) = (shard(f"{index}/2", str(index), "-k", "a1") for index in (1, 2))
    assert (missing, status, empty.results, merge_runs([full, empty]).complete) == (1, 0, [], True)


def test_cases_and_records_behind_a_link_are_found_once_and_a_dead_link_is_an_error(project):
    project.write("a")
    project.write("moved/b")
    project.write("moved/known_differences", text=KNOWN_CRASH)
    shared = (project.cases / "moved").rename(project.root / "shared")
    (project.cases / "linked").symlink_to(shared)
    (shared / "loop").symlink_to(project.cases)
    assert [entry.origin.name for entry in suite.load_suite([project.cases], None)] == ["a", "b"]
    assert suite.known_files([project.cases]) == [project.cases / "linked/known_differences.yaml"]
    shared.rename(project.root / "gone")
    outcome = project.run("--adapters", "elsewhere", "--resume")
    assert (outcome.exit_code, "linked: the link leads nowhere" in outcome.stderr) == (2, True)


def test_an_adapter_under_another_interpreter_has_its_own_column(project):
    project.write("a")
    (project.site / "elsewhere.py").write_text("VERSION = '2.0'\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "old"], check=True)
    (packages,) = project.root.glob("old/lib/*/site-packages")
    (packages / "elsewhere.py").write_text("VERSION = '1.0'\n")
    inherited = [entry for entry in sys.path if entry == str(project.site) or entry.endswith("-packages")]
    (packages / "base.pth").write_text("".join(f"import site; site.addsitedir({each!r})\n" for each in inherited))
    assert project.run("--adapters", "elsewhere,elsewhere@old", "--python", "old=old/bin/python").exit_code == 0
    new, old = project.report().results
    assert (new.adapter, new.status, new.framework_version) == ("elsewhere", "pass", "2.0")
    assert (old.adapter, old.status, old.framework_version) == ("elsewhere@old", "pass", "1.0")
    assert f"--python old={project.root}/old/bin/python" in old.command


def test_a_broken_adapter_stops_only_a_run_that_names_it(project, monkeypatch):
    project.write("a")
    project.install("shaky", {"shaky": "no_such_module:Adapter"})
    warnings = []
    assert default_labels(warnings.append)[:4] == ["dygraph", "static", "torch", "paddle"]
    assert any("'shaky'" in warning for warning in warnings)
    monkeypatch.setattr(Workers, "start_early", lambda *_: None)
    outcome = project.run("--adapters", "dygraph,shaky")
    assert (outcome.exit_code, "is broken" in outcome.stderr) == (2, True)


def test_with_no_path_it_takes_the_local_cases_or_else_the_shipped_ones(project):
    assert [path.resolve() for path in suite.default_paths()] == [project.cases]
    project.cases.rmdir()
    assert suite.default_paths() == [suite.shipped_suite()]
    assert suite.known_files(suite.default_paths()) == []
