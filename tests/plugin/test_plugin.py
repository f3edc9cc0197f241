"""The plug-in, in a user's project, under a real pytest."""

import contextlib
import re
import shutil
from xml.etree import ElementTree

import pytest

from support.projects import CASE, KNOWN_CRASH, PATIENCE, are_gone


def configure(project, **settings):
    lines = [f"parity_{name} = {value}\n" for name, value in settings.items()]
    (project.root / "pytest.ini").write_text("".join(["[pytest]\n", *lines]))


def run_pytest(project, *arguments):
    """The exit status, the output, and each test's outcome and message."""
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.environment.pop("PYTEST_ADDOPTS", None)
    with project.spawn("-p", "parity", "--junitxml=tests.xml", *arguments, module="pytest") as process:
        output = process.communicate(timeout=PATIENCE)[0]
    outcomes = {}
    junit = project.root / "tests.xml"
    for test in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
        kind = next((each.get("type") or each.tag for each in test), "passed").removeprefix("pytest.")
        outcomes[test.get("name")] = kind, "".join(f"{each.get('message')}\n{each.text}" for each in test)
    return process.returncode, output, outcomes


def kinds(outcomes):
    return {name: kind for name, (kind, _) in outcomes.items()}


def test_each_status_becomes_its_outcome_and_a_bad_file_fails_alone(project):
    configure(project, adapters="hazardous")
    for name in ("fine", "kill", "segfault", "wrong", "zoo/fine"):
        project.write(name)
    project.write("typo", text=CASE.replace("tanh", "tahn"))
    project.write("known_differences", text=KNOWN_CRASH)
    (project.root / "other.yaml").write_text("not: [a case")
    status, output, outcomes = run_pytest(project, "--parity-report", "out")
    assert status == 1
    assert kinds(outcomes) == {
        "fine[hazardous-cpu]": "passed",
        "kill[hazardous-cpu]": "failure",
        "segfault[hazardous-cpu]": "xfail",
        "typo": "failure",
        "wrong[hazardous-cpu]": "failure",
        "fine": "failure",
    }
    run = project.report("out")
    assert run.results[-1].findings[0].message in outcomes["wrong[hazardous-cpu]"][1]
    assert "SIGKILL" in outcomes["kill[hazardous-cpu]"][1]
    assert "It always has" in outcomes["segfault[hazardous-cpu]"][1]
    assert "typo.yaml:5" in outcomes["typo"][1]
    assert "also a case named 'fine'" in outcomes["fine"][1]
    assert not re.search(r"Traceback|\.py:\d+", output)
    assert (run.complete, len(run.results)) == (True, 6)
    assert project.statuses("out")["cases/typo.yaml"] == "error"
    assert are_gone({pid for _, pid in project.log()})


def test_tags_are_markers_and_can_limit_the_adapters(project):
    configure(project, adapters="dygraph, static, elsewhere", tag_adapters="slow: dygraph")
    project.write("odd", "tags: [skip, 'two words', _x, 'a:b(c)', 慢, slow]\nmatrix: {seed: [1, 2]}\nseed: $seed\n")
    project.write("plain")
    arguments = (
        "--strict-markers",
        "-m",
        "two_words and tag_skip and 慢",
        "-k",
        "not 2",
        "--parity-report=out",
    )
    status, _, outcomes = run_pytest(project, *arguments)
    assert status == 0
    assert kinds(outcomes) == {
        "odd[seed=1][dygraph-cpu]": "passed",
        "odd[seed=1][static-cpu]": "skip",
        "odd[seed=1][elsewhere-cpu]": "skip",
    }
    assert "tagged slow" in outcomes["odd[seed=1][static-cpu]"][1]
    assert [result.status for result in project.report("out").results] == ["pass", "skipped", "skipped"]
    test = "cases/odd.yaml::odd[seed=2][static-cpu]"
    assert kinds(run_pytest(project, test, "--parity-adapters=static")[2]) == {"odd[seed=2][static-cpu]": "passed"}


def test_the_folder_is_a_setting_and_strict_fails_known_differences(project):
    configure(project, cases="checks", adapters="hazardous", known="record.yaml", strict="true")
    project.write("segfault")
    project.write("tail")
    shutil.copytree(project.cases, project.root / "checks")
    (project.root / "record.yaml").write_text(KNOWN_CRASH)
    status, _, outcomes = run_pytest(project, "-x", "--parity-report=out")
    assert (status, kinds(outcomes)) == (1, {"segfault[hazardous-cpu]": "failure"})
    run = project.report("out")
    assert (run.strict, run.complete, project.statuses("out")) == (True, False, {"segfault": "known"})


def test_a_bad_setting_fails_the_cases_with_its_message(project):
    project.write("a")
    status, output, _ = run_pytest(project, "--parity-adapters=trch")
    assert (status, "did you mean 'torch'" in output, "Traceback" in output) == (1, True, False)


def test_a_named_adapter_or_device_that_is_missing_fails(project):
    configure(project, adapters="dygraph, elsewhere", devices="cpu, cuda")
    project.write("a")
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    status, _, outcomes = run_pytest(project, "-k", "elsewhere-cpu")
    assert (status, kinds(outcomes)) == (1, {"a[elsewhere-cpu]": "failure"})
    assert "pip install elsewhere" in outcomes["a[elsewhere-cpu]"][1]
    status, output, outcomes = run_pytest(project, "-k", "dygraph")
    assert kinds(outcomes) == {"a[dygraph-cpu]": "passed", "a[dygraph-cuda]": "skip"}
    assert (status, "dygraph/cuda was asked for" in output) == (1, True)


@pytest.mark.parametrize(
    ("settings", "arguments", "said"),
    [
        ({"cases": "tests/partiy"}, [], "partiy is not a folder"),
        ({"cases": "cases site"}, [], "site holds no .yaml case"),
        ({"tag_adapters": "slo: dygraph"}, [], "no case has the tag 'slo'"),
        ({"tag_adapters": "slow: to-static"}, [], "not among the adapters that run"),
        ({}, ["test_own.py", "--parity-report=out"], "no case ran"),
    ],
)
def test_a_setting_that_matches_nothing_is_not_green(project, settings, arguments, said):
    configure(project, **settings)
    project.write("a", "tags: [slow]\n")
    (project.root / "test_own.py").write_text("def test_own(): pass\n")
    status, output, _ = run_pytest(project, *arguments)
    assert (status != 0, said in output) == (True, True), output


def test_selecting_only_the_project_s_own_tests_is_no_failure(project):
    project.write("a")
    (project.root / "test_own.py").write_text("def test_own(): pass\n")
    status, _, outcomes = run_pytest(project, "-k", "test_own", "--parity-report=out")
    assert (status, kinds(outcomes)) == (0, {"test_own": "passed"})


@pytest.mark.nightly
def test_socket_workers_with_disks_of_their_own_give_one_report(project):
    pytest.importorskip("xdist")
    configure(project, adapters="hazardous")
    names = ["a", "b", "c", "d", "wrong"]
    for name in names:
        project.write(name)
    project.environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
    machines = [project.root / name for name in ("one", "two")]
    with contextlib.ExitStack() as servers:
        arguments = []
        for machine in machines:
            shutil.copytree(project.cases, machine / "cases")
            shutil.copy(project.root / "pytest.ini", machine)
            server = servers.enter_context(project.spawn("127.0.0.1:0", module="execnet.script.socketserver"))
            port = re.search(r"'127.0.0.1', (\d+)", server.stdout.readline())[1]
            arguments += ["--tx", f"socket=127.0.0.1:{port}//chdir={machine}"]
        status, output, _ = run_pytest(project, "-p", "xdist", "--dist=load", *arguments, "--parity-report=out")
    assert status == 1, output
    assert project.statuses("out") == dict.fromkeys(names, "pass") | {"wrong": "fail"}
    assert project.report("out").complete
    assert project.log() == []
    for machine in machines:
        assert (machine / "cases/log").exists()
        assert not (machine / "out").exists()
