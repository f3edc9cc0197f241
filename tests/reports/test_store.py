import codecs
import json
import math
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.errors import InputError
from harness.store import check_writable, read_run, write_report
from support.runs import cell, large_run, run_of, save

FORMAT_1 = Path(__file__).with_name("format_1.json")
FILES = ["index.html", "junit.xml", "results.json", "summary.md"]
CELL = '{"case": "a", "adapter": "torch", "device": "cpu", "status": "pass"}'


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_format_1_keeps_opening(tmp_path):
    run = read_run(FORMAT_1)
    assert [result.status for result in run.results] == ["pass", "known", "crash"]
    assert run.results[1].findings[0].known.id == "biased-variance"
    assert run.results[2].losses == [2.5, math.inf]
    write_report(run, tmp_path)
    assert sorted(contents(tmp_path)) == FILES
    assert read_run(tmp_path) == run


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
def test_a_minimal_file_opens_and_renders(tmp_path, start):
    text = """{"format": 1, "environment": {}, "added_later": true,\r
     "results": [{"case": "my_cnn", "adapter": "paddle", "device": "cpu", "status": "known", "losses": [2.91],
                  "findings": [{"step": 0, "node": "bn", "op": "batch_norm", "phase": "state",
                                "tensor": "bn.running_var", "cause": "divides by n"}]}]}"""
    (tmp_path / "results.json").write_bytes(start + text.encode())
    write_report(read_run(tmp_path), tmp_path)
    assert "divides by n" in (tmp_path / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ('{"format": 1, "results": [{"ca', "damaged"),
        pytest.param("[" * 100_000, "damaged", id="deep"),
        ("[]", "not a results file"),
        ('{"format": 1}', "not a results file"),
        ('{"format": 99, "results": "reshaped"}', "format 99 is newer"),
        (f'{{"format": 1, "results": [{CELL.replace("pass", "ok")}]}}', "results.0.status"),
        (f'{{"format": 1, "results": [{CELL}, {CELL}]}}', "2 results"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.json.*{message}"):
        read_run(tmp_path / "bad.json")


def test_format_1_tells_in_words_that_a_cause_varies(tmp_path):
    place = {"step": 0, "node": "fc", "op": "linear", "phase": "forward", "tensor": "fc"}
    findings = [place | {"cause": cause} for cause in ("scaled by 2 (other values elsewhere)", "scaled by 3", None)]
    result = {"case": "a", "adapter": "torch", "device": "cpu", "status": "fail", "findings": findings}
    (tmp_path / "results.json").write_text(json.dumps({"format": 1, "results": [result]}))
    assert [each.first_cause for each in read_run(tmp_path).results[0].findings] == ["scaled by 2", None, None]


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"results\.json: No such file"):
        read_run(tmp_path)


def test_a_place_that_cannot_hold_a_report_is_refused(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "junit.xml").mkdir(parents=True)
    for place in ("file", "file/below", "taken"):
        with pytest.raises(InputError, match="cannot write the report"):
            check_writable(tmp_path / place)


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions do not bind root")
def test_a_read_only_folder_keeps_its_report(tmp_path):
    write_report(run_of(cell()), tmp_path)
    before = contents(tmp_path)
    tmp_path.chmod(0o555)
    with pytest.raises(InputError, match="Permission denied"):
        write_report(run_of(cell("fail")), tmp_path)
    assert contents(tmp_path) == before


def test_running_out_of_room_leaves_all_of_the_previous_report(tmp_path):
    write_report(run_of(cell()), tmp_path / "out")
    before = contents(tmp_path / "out")
    results = save(large_run(5), tmp_path / "large.json")
    # Room for the three rendered files but not for the results, which are written last.
    limit = Path(results).stat().st_size - 1
    outcome = subprocess.run(
        [sys.executable, "-m", "harness", "report", results, "--out", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 2
    assert "cannot write the report" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert contents(tmp_path / "out") == before


def test_writers_at_once_do_not_mix(tmp_path):
    runs = [run_of(cell(case=f"writer{number}")) for number in range(6)]
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(write_report, runs, [tmp_path] * len(runs)))
    winner = read_run(tmp_path).results[0].case
    assert sorted(contents(tmp_path)) == FILES
    assert all(winner.encode() in text for text in contents(tmp_path).values())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("index.html", "<!doctype html><title>My site</title><a href='r/'>Parity report</a>"),
        ("index.html", ""),
        ("summary.md", "## Our Parity report\n"),
        ("junit.xml", '<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests" tests="1"/>'),
        ("results.json", '{"format": 1, "results": [{"accuracy": 0.9}]}'),
    ],
)
@pytest.mark.parametrize("beside_a_report", [False, True])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name, text, beside_a_report):
    if beside_a_report:
        write_report(run_of(cell()), tmp_path)
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    for attempt in (check_writable, lambda out: write_report(run_of(cell("fail")), out)):
        with pytest.raises(InputError, match=f"{name} is there and is not part of a parity report"):
            attempt(tmp_path)
    assert contents(tmp_path) == before


def test_a_report_of_the_first_release_is_replaced_and_the_rest_of_its_folder_stays(tmp_path):
    earlier = {
        "index.html": '<!doctype html>\n<html lang="en">\n<head>\n<title>Passed · Parity report</title>\n',
        "summary.md": "## ✅ Parity report\n\n",
        "junit.xml": '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="parity" tests="1">\n',
        "results.json": FORMAT_1.read_text(encoding="utf-8"),
        ".staging/index.html": "mine",
    }
    (tmp_path / ".staging").mkdir()
    for name, text in earlier.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    for status in ("fail", "pass", "skipped", "known"):
        write_report(run_of(cell(status, case="today")), tmp_path)
    assert all(b"today" in (tmp_path / name).read_bytes() for name in FILES)
    assert (tmp_path / ".staging/index.html").read_text() == "mine"
