import re

import pytest
from click.testing import CliRunner

from harness.cli import main
from harness.errors import InputError
from harness.gate import merge_runs
from harness.results import CaseInfo, Shard
from harness.store import read_run
from support.runs import cell, run_of, save
from support.scripts import parity


def shard(index, count=2, selection="all", **fields):
    return run_of(cell(case=f"case{index}"), shard=Shard(index=index, count=count, selection=selection), **fields)


def old_shard(index, *names):
    return shard(index, selection=None, cases=dict.fromkeys(names, CaseInfo()))


def test_the_help_lists_each_command_in_full_and_a_typo_gets_the_nearest():
    jobs = CliRunner().invoke(main, ["--help"], terminal_width=78).output.partition("and exit.\n\n")[2]
    assert "..." not in jobs
    assert sorted(re.findall(r"^  (\w+)", jobs, re.MULTILINE)) == main.list_commands(None)
    assert "Report and gate runs:\n  report " in jobs
    outcome = parity("gat")
    assert (outcome.exit_code, "did you mean 'gate'?" in outcome.output) == (2, True)


@pytest.mark.parametrize("command", ["check", "shrink a.yaml --adapter dygraph", "repro a.yaml --adapter dygraph"])
def test_a_missing_data_folder_is_refused(command, tmp_path):
    outcome = parity(*command.split(), "--data-dir", tmp_path / "absent")
    assert (outcome.exit_code, "absent is not a folder" in outcome.output) == (2, True)


def test_compare_tells_of_a_new_passing_cell_once(tmp_path):
    before, after = save(run_of(cell()), tmp_path / "a"), save(run_of(cell(), cell(case="added")), tmp_path / "b")
    assert parity("compare", before, after).output.count("added") == 1


def test_compare_has_one_name_for_each_side_and_for_a_missing_cell(tmp_path):
    before, after = save(run_of(cell(), cell(case="gone")), tmp_path / "a"), save(run_of(cell()), tmp_path / "b")
    lines = [" ".join(line.split()) for line in parity("compare", before, after).output.splitlines()]
    assert lines[0] == "case adapter before after error before error after loss drift weight drift"
    assert "gone torch pass untested - - - -" in lines
    assert "gone on torch, pass → untested: the case is gone from the run" in lines


def test_the_help_gives_the_default_number_of_jobs():
    assert "Default: cores / --threads, up to 8" in " ".join(parity("run", "--help").output.split())


def test_gate_exit_status(tmp_path):
    good, bad = (
        save(run_of(cell()), tmp_path / "good.json"),
        save(run_of(cell("fail")), tmp_path / "bad.json"),
    )
    assert parity("gate", good).exit_code == 0
    assert parity("gate", bad, "--baseline", bad).exit_code == 0
    assert parity("gate", good, "--require", "torch, cpu").exit_code == 0
    assert parity("gate", good, "--require", "torch,paddle").exit_code == 1
    assert parity("gate", good, "--require", ",").exit_code == 2
    assert parity("gate", good, "--baseline", tmp_path / "absent.json").exit_code == 2
    assert "1 fix" in parity("gate", good, "--baseline", bad).output
    regression = parity("gate", bad, "--baseline", good)
    assert regression.exit_code == 1
    assert "cnn on torch, pass → fail: the reason for fail" in regression.output


def test_a_failed_gate_still_writes_its_verdict_into_every_file(tmp_path):
    old = save(run_of(cell(), cell(case="gone")), tmp_path / "old.json")
    new = save(run_of(cell()), tmp_path / "new.json")
    assert parity("gate", new, "--baseline", old, "--history", old, "--out", tmp_path / "out").exit_code == 1
    for name in ("index.html", "summary.md", "junit.xml"):
        assert "gone on torch" in (tmp_path / "out" / name).read_text(encoding="utf-8")


def test_compare_shows_versions_statuses_and_drift(tmp_path):
    same = cell(case="same", digest="d")
    a = run_of(same, cell(losses=[2.0, 1.0], sketch=[3.0, 4.0], framework_version="2.12"))
    b = run_of(same, cell("fail", losses=[2.0, 0.5], sketch=[3.0, 3.0], framework_version="2.13"))
    outcome = parity("compare", save(a, tmp_path / "a.json"), save(b, tmp_path / "b.json"))
    lines = [" ".join(line.split()) for line in outcome.output.splitlines()]
    assert outcome.exit_code == 0
    assert "torch version 2.12 2.13" in lines
    assert "cnn torch pass fail - - 0.5 0.2" in lines
    assert lines[-1] == "2 cells: 1 changed status, 1 equal bit for bit."


def test_report_renders_again(tmp_path):
    results = save(run_of(cell("fail")), tmp_path / "results.json")
    assert parity("report", results, "--format", "junit", "--out", tmp_path / "out").output.startswith("<?xml")
    assert read_run(tmp_path / "out") == read_run(results)
    misspelt = parity("report", results, "--format", "markdwn")
    assert misspelt.exit_code == 2
    assert "did you mean 'markdown'" in misspelt.output


def test_merge_joins_shards_and_notices_a_missing_one(tmp_path):
    parts = [save(shard(index, 3), tmp_path / f"{index}.json") for index in (3, 1, 2)]
    assert parity("merge", *parts, "--out", tmp_path / "all").exit_code == 0
    assert [result.case for result in read_run(tmp_path / "all").results] == ["case1", "case2", "case3"]
    assert parity("gate", tmp_path / "all").exit_code == 0

    partial = parity("merge", *parts[:2], "--out", tmp_path / "some")
    assert partial.exit_code == 1
    assert "Missing: shard 2/3" in partial.output
    assert parity("gate", tmp_path / "some").exit_code == 1


def test_merge_keeps_what_any_part_knows():
    first = shard(1, environment={"python": "3.11", "host": "a"}, started="2026-01-02", strict=True)
    second = shard(2, environment={"python": "3.11", "host": "b"}, started="2026-01-01", complete=False)
    merged = merge_runs([second, first])
    assert merged.environment == {"python": "3.11", "host": ["a", "b"]}
    assert (merged.started, merged.strict, merged.complete, merged.shard) == ("2026-01-01", True, False, None)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([], "nothing to merge"),
        ([shard(1), shard(1)], "shard 1/2 is given 2 times"),
        ([shard(1), shard(2, count=3)], "different splits"),
        ([shard(1), shard(5)], "no shard 5"),
        ([shard(1, adapters=["torch"]), shard(2, adapters=["paddle"])], "different adapters"),
        ([shard(1), shard(2, selection="some")], "one selection"),
        ([shard(1), shard(2, selection=None)], "one selection"),
        ([old_shard(1, "a", "c", "e"), old_shard(2, "d")], "one selection"),
        ([run_of(cell()), run_of(cell("fail"))], "2 results"),
        ([shard(index, cases={"cnn": CaseInfo(hash=str(index))}) for index in (1, 2)], "hashes differ"),
        ([run_of(cell(case=version, framework_version=version)) for version in "12"], "version '1' in one"),
    ],
)
def test_merge_refuses_parts_that_do_not_belong_together(parts, message):
    with pytest.raises(InputError, match=message):
        merge_runs(parts)


def test_shards_of_format_1_merge():
    assert merge_runs([old_shard(1, "a", "c"), old_shard(2, "b")]).complete


def test_a_part_whose_named_adapter_was_missing_fails_the_merge(tmp_path):
    absent = run_of(cell("skipped", adapter="paddle"), required=["paddle"])
    parts = save(run_of(cell()), tmp_path / "a"), save(absent, tmp_path / "b")
    outcome = parity("merge", *parts, "--out", tmp_path / "all")
    assert (outcome.exit_code, "paddle was asked for" in outcome.output) == (1, True)
