"""`parity run` as a process of its own: signals, full disks, terminals and edits."""

import contextlib
import os
import pty
import resource
import signal

import pytest

from harness.case import load_cases
from support.projects import PATIENCE, are_gone, wait_for

RUN = ("run", "--adapters", "hazardous", "-j", "1")


def test_ctrl_c_leaves_a_partial_report_and_no_process(project):
    project.write("a")
    project.write("family_hang")
    with project.spawn(*RUN, process_group=0) as parent:
        family = project.family()
        os.killpg(parent.pid, signal.SIGINT)
        output = parent.communicate(timeout=PATIENCE)[0]
    assert (parent.returncode, "Traceback" in output) == (130, False)
    assert (project.report().complete, project.statuses()) == (False, {"a": "pass"})
    wait_for(lambda: are_gone(family))


@pytest.mark.nightly
def test_a_killed_run_leaves_no_process_and_resumes_without_the_cache(project):
    project.write("a")
    project.write("family_hang")
    with project.spawn(*RUN, "--no-cache") as parent:
        family = project.family()
        parent.kill()
    wait_for(lambda: are_gone(family))
    before = len(project.log())
    (project.cases / "mended").touch()
    with project.spawn(*RUN, "--no-cache", "--resume") as parent:
        assert "1 of 2 cells resumed" in parent.communicate(timeout=PATIENCE)[0]
    assert project.statuses() == {"a": "pass", "family_hang": "pass"}
    assert {case for case, _ in project.log()[before:]} == {"family_hang"}
    assert list(project.root.glob("parity-report/.journal/[!.]*")) == []
    wait_for(lambda: are_gone(project.family()))


@pytest.mark.nightly
def test_two_runs_at_once_and_then_a_full_disk_leave_a_whole_report(project):
    for name in "abcd":
        project.write(name)
    with project.spawn(*RUN) as first, project.spawn(*RUN) as second:
        assert [each.wait(PATIENCE) for each in (first, second)] == [0, 0]
    assert project.statuses() == dict.fromkeys("abcd", "pass")
    page = project.root / "parity-report/index.html"
    before = project.report(), page.read_bytes()

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    project.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    with project.spawn(*RUN, preexec_fn=fill_the_disk) as parent:
        output = parent.communicate(timeout=PATIENCE)[0]
    assert (parent.returncode, "cannot write" in output, "Traceback" in output) == (2, True, False)
    assert (project.report(), page.read_bytes()) == before


def test_watch_runs_what_was_edited_on_the_same_worker_until_the_adapter_changes(project):
    project.write("a")
    project.write("b")
    with project.spawn(*RUN, "--watch") as parent:

        def next_pass():
            return "".join(iter(lambda: parent.stdout.readline() or None, "Watching for edits. Ctrl-C stops.\n"))

        next_pass()
        project.write("b", "seed: [")
        assert "b.yaml:9: not valid YAML" in next_pass()
        project.write("b", "seed: 3\n")
        assert "1 of 2 cells from the cache" in next_pass()
        assert project.report().cases["b"].seed == 3
        assert len({pid for _, pid in project.log()}) == 1
        with (project.site / "hazards.py").open("a") as adapter:
            adapter.write("# edited\n")
        assert "from the cache" not in next_pass()
        parent.terminate()
        assert parent.wait(PATIENCE) == 0
    workers = {pid for _, pid in project.log()}
    assert (len(workers), are_gone(workers)) == (2, True)


def test_a_terminal_gets_a_progress_bar(project):
    project.write("a")
    project.environment["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    shown = b""
    with (
        project.spawn("run", "--adapters", "elsewhere", "--resume", stderr=theirs),
        contextlib.suppress(OSError),
    ):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"1/1" in shown


def test_the_parent_imports_no_framework_and_broken_ones_spare_the_others(project):
    project.write("a")
    for framework in ("torch", "paddle"):
        (project.site / f"{framework}.py").write_text(
            "import os; print(os.getpid(), file=open('importers', 'a'), flush=True); raise OSError\n"
        )
    with project.spawn("run", "-j", "1") as parent:
        assert parent.wait(PATIENCE) == 1
    assert str(parent.pid) not in (project.root / "importers").read_text().split()
    assert [result.status for result in project.report().results[:4]] == ["pass", "pass", "error", "error"]


def test_sigterm_leaves_no_checkpoint_in_the_temporary_folder(project):
    phases = "[{name: first, steps: 1, save: {as: checkpoint}}, {name: second, steps: 3, load: {from: first}}]"
    load_cases(project.write("family_hang", f"phases: {phases}\n"))
    temporary = project.root / "temporary"
    temporary.mkdir()
    project.environment["TMPDIR"] = str(temporary)
    with project.spawn(*RUN) as parent:
        project.family()
        assert any(path.is_file() for path in temporary.rglob("*"))
        parent.terminate()
        assert parent.wait(PATIENCE) == 130
    assert list(temporary.iterdir()) == []
