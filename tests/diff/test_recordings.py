"""The commands, and the file that passes between them."""

import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from harness.diff.recording import Recording
from harness.store import read_run
from support.scripts import parity

SAMPLE = Path(__file__).with_name("format_1.parity")
"""Of `python scripts/tiny.py`."""


def diff(tmp_path, *words):
    ran = parity("diff", "--out", tmp_path / "report", *words)
    return ran, read_run(tmp_path / "report").results[-1] if ran.exit_code < 2 else None


def test_a_recording_of_version_1_opens_and_still_agrees_with_its_script(scripts, tmp_path):
    ran, result = diff(tmp_path, SAMPLE, "python tiny.py")
    assert (ran.exit_code, result.status, result.scope["Steps"]) == (0, "pass", "3 agree"), ran.output
    assert result.losses == pytest.approx(result.reference.losses)
    assert (tmp_path / "report" / "index.html").exists()


def test_audit_saves_whole_and_leaves_no_temporary_file(scripts, tmp_path, monkeypatch):
    scripts.saved("tiny.py")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    golden = tmp_path / "golden.parity"
    ran = parity("audit", "--out", tmp_path / "audit", "--save", golden, "--", "python", "tiny.py")
    assert ran.exit_code == 0, ran.output
    assert "will hold this run's starting weights and data, in about" in ran.output
    assert {Path(name).suffix for name in zipfile.ZipFile(golden).namelist()} == {".json", ".safetensors"}
    kept = golden.read_bytes()
    failed = parity("audit", "--out", tmp_path / "audit", "--save", golden, "--", "python", "tiny.py", "crash")
    assert (failed.exit_code, golden.read_bytes()) == (1, kept)
    assert diff(tmp_path, golden, SAMPLE)[0].exit_code == 0
    assert not list(scratch.iterdir())


def test_save_does_not_replace_another_file(tmp_path):
    (script := tmp_path / "train.py").write_text("mine")
    ran = parity("audit", "--out", tmp_path / "audit", "--save", script, "--", "false")
    assert (ran.exit_code, script.read_text()) == (2, "mine")
    assert "is not a recording" in ran.output


def flipped(content):
    member = zipfile.ZipFile(SAMPLE).getinfo("meetings/2/0.safetensors")
    at = member.header_offset + member.file_size
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (flipped, "damaged: meetings/2/0.safetensors"),
        (lambda content: content[:-100], "cut off or damaged"),
        (lambda content: b"", "is not a recording"),
        (lambda content: b"\x80\x04pickle", "is not a recording"),
    ],
)
def test_a_damaged_recording_is_refused_before_anything_runs(tmp_path, damage, said):
    (bad := tmp_path / "bad.parity").write_bytes(damage(SAMPLE.read_bytes()))
    ran, _ = diff(tmp_path, f"touch {tmp_path / 'ran'}", bad)
    assert (ran.exit_code, (tmp_path / "ran").exists()) == (2, False)
    assert f"{bad} is" in ran.output
    assert said in ran.output


@pytest.mark.parametrize(
    ("member", "content", "said"),
    [
        ("format.json", json.dumps({"format": "parity-recording", "version": 2}), "of version 2"),
        ("meetings/1/0.json", None, "damaged: meetings/1/0.json"),
        ("meetings/1/0.json", "[]", "damaged: meetings/1/0"),
    ],
)
def test_a_newer_or_incomplete_recording_is_refused(tmp_path, member, content, said):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(tmp_path / "new.parity", "w") as new:
        for name in old.namelist():
            if name != member or content:
                new.writestr(name, content if name == member else old.read(name))
    ran, _ = diff(tmp_path, SAMPLE, tmp_path / "new.parity")
    assert ran.exit_code == 2
    assert said in ran.output


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["missing.parity"], "there is no such recording"),
        (["python 'train.py"], "no closing quotation"),
        ([""], "a side is empty"),
        (["no-such-python train.py"], "cannot run no-such-python"),
        ([SAMPLE, "--same-weights"], "need the second side to be a command"),
    ],
)
def test_bad_usage(tmp_path, words, said):
    ran, _ = diff(tmp_path, SAMPLE, *words)
    assert ran.exit_code == 2
    assert said in ran.output


@pytest.mark.parametrize(
    ("word", "status", "said"),
    [("crash", "error", "out of luck"), ("short", "fail", "the other run takes fewer steps: it ends after 2")],
)
def test_a_side_that_ends_early_is_no_pass(scripts, tmp_path, word, status, said):
    ran, result = diff(tmp_path, SAMPLE, f"python tiny.py {word}")
    assert (ran.exit_code, result.status, result.reference.parts_at) == (1, status, 2)
    assert said in result.reason
    assert (len(result.reference.losses), len(result.losses)) == (3, 2)


def test_a_recording_with_fewer_steps_than_were_asked_for_is_no_pass(tmp_path):
    ran, result = diff(tmp_path, SAMPLE, SAMPLE, "--steps", 4)
    assert (ran.exit_code, result.status) == (1, "unjudged")


def test_commands_that_train_nothing_are_no_pass(tmp_path):
    ran, result = diff(tmp_path, "true", "true")
    assert (ran.exit_code, result.status) == (1, "unjudged")


@pytest.mark.nightly
def test_a_kernel_that_is_wrong_only_in_float32_is_no_pass(scripts, tmp_path):
    ran, result = diff(tmp_path, SAMPLE, "python tiny.py wrong_kernel")
    assert (ran.exit_code, result.findings[0].check) == (1, "precision"), ran.output


@pytest.mark.nightly
def test_a_shell_command_that_stops_and_resumes_is_one_run(scripts, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    other = "env python train.py save_at=1 steps=1 && python train.py resume=step1.pt"
    ran, result = diff(tmp_path, scripts.saved("train.py"), other)
    assert (ran.exit_code, result.scope["Steps"]) == (0, "3 agree"), ran.output


def test_the_sample_holds_the_starting_weights_and_the_data():
    with Recording(SAMPLE) as recording:
        assert recording.weight("0.weight").shape == (4, 3)
        assert recording.meetings(2)[0].passes[0].inputs[0].values.shape == (4, 3)
