"""Odd names, odd terminals and signals: a message or an escape, never a traceback."""

import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.cli import main
from support.projects import CASE, PATIENCE


def test_a_name_that_is_not_utf_8_gets_a_message(project):
    try:
        project.write(os.fsdecode(b"caf\xe9"))
    except OSError:
        pytest.skip("this file system refuses such names")
    outcome = project.run("--adapters", "elsewhere", "--resume")
    assert (outcome.exit_code, "is not UTF-8" in outcome.stderr) == (2, True)


def test_what_the_terminal_cannot_show_is_escaped(project):
    project.write("模型")
    outcome = CliRunner(charset="cp1252").invoke(main, ["check"], catch_exceptions=False)
    assert (outcome.exit_code, "\\u6a21\\u578b: 3 steps" in outcome.stdout) == (0, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_full_standard_output_gets_a_message(project):
    with Path("/dev/full").open("w") as full, project.spawn("--version", stdout=full, stderr=-1) as process:
        said = process.communicate(timeout=PATIENCE)[1]
    assert (process.returncode, said) == (2, "Error: cannot read or write: No space left on device\n")


def test_control_characters_in_names_stay_text(project):
    text = CASE.replace("name: squash", 'name: "a\\nb\\e[2J"')
    project.write("odd\nname", 'expect: {"a\\nb\\e[2J": [[9, 9], [9, 9], [9, 9], [9, 9]]}\n', text)
    outputs = [CliRunner().invoke(main, ["check"], color=True).output, project.run("--adapters", "dygraph").output]
    project.write("odd\nname", 'expect: {"a\\nb\\e[2J": [9, 9]}\n', text)
    for output in [*outputs, project.run("--adapters", "elsewhere", "--resume").output]:
        assert "a\\nb\\x1b[2J" in output and "odd\\nname" in output
        assert "\x1b" not in output and "odd\n" not in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("reaction", [KeyboardInterrupt, ImportError, SystemExit])
def test_a_signal_during_start_up_gives_130_whatever_a_library_makes_of_it(project, monkeypatch, number, reaction):
    def starting(*_):
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            raise reaction from None

    monkeypatch.setattr("harness.runner.workers.Workers.start_early", starting)
    outcome = project.run()
    assert (outcome.exit_code, outcome.stderr) == (130, "Interrupted.\n")


@pytest.mark.parametrize("arguments", [["--adapters", "torch", "paddle"], ["--adapters=torch paddle"]])
@pytest.mark.parametrize("command", ["run", "fuzz"])
def test_adapters_with_a_space_get_the_right_spelling(project, command, arguments):
    outcome = CliRunner().invoke(main, [command, *arguments])
    assert (outcome.exit_code, "--adapters torch,paddle" in outcome.stderr) == (2, True)
