import itertools
import random
import shlex

import pytest

from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.fuzz import campaign
from harness.fuzz.models import case_of, random_document
from harness.fuzz.stream import fuzz_cases
from harness.fuzz.summary import summary
from harness.fuzz.triage import Triage
from harness.known.record import KnownDifferences
from harness.ops import OPS, RULES
from harness.results import Known
from harness.store import read_run
from harness.verdict import judge
from support.cases import case_from
from support.runs import cell, finding
from support.scripts import faulty_project, parity


def first(seed, count):
    return list(itertools.islice(fuzz_cases(seed), count))


def test_the_seed_decides_the_cases():
    hashes = [[case.hash for case in first(seed, 10)] for seed in (1, 1, 2)]
    assert hashes[0] == hashes[1]
    assert set(hashes[0]).isdisjoint(hashes[2])


def test_three_hundred_cases_reach_every_op_and_optimizer():
    cases = first(3, 300)
    assert {op for case in cases for op in case.ops} == set(OPS)
    assert {rule for case in cases for rule in case.optimizers} == set(RULES)


@pytest.fixture
def project(tmp_path):
    with faulty_project(tmp_path) as project:
        yield project


def test_findings_are_grouped_shrunk_and_kept_and_crashes_survived(project, monkeypatch):
    def stream(seed):
        rng = random.Random(seed)
        for number, op in enumerate(["mish", *["selu", "relu"] * 15]):
            yield case_of(f"case_{number}", random_document(rng, ["tanh", op]) | {"seed": number})

    monkeypatch.setattr(campaign, "fuzz_cases", stream)
    known = project.root / "known.yaml"
    entry = "id: old, adapters: faulty, versions: '>=0', op: mish, status: crash, message: SIGSEGV, reason: Old."
    known.write_text(f"differences: [{{{entry}}}]")
    result = parity("fuzz", "--adapters", "faulty", "--seconds", 3000, "--known", known, "-j", 1)
    assert result.exit_code == 1, result.output
    assert "31 cases" in result.output
    assert "NEW on faulty, seen 15 times" in result.output
    assert "no script: the adapter faulty writes no scripts" in result.output
    assert "Differences in 2 ops and optimizers: mish, selu.\nCauses: 1 known, 1 new." in result.output

    (file,) = (project.root / "parity-report" / "findings").iterdir()
    assert load_cases(file)[0].ops == ["selu"]
    results = read_run("parity-report").results
    assert [each.status for each in results if each.status != "pass"] == ["known", "error", "error"]
    assert len(results) < 8
    shrunk = next(each for each in results if each.case == file.stem)
    assert parity(*shlex.split(shrunk.command)[1:], "--out", "again").exit_code == 1


def test_it_ends_by_itself_and_writes_a_report(tmp_path):
    result = parity("fuzz", "--adapters", "dygraph,static", "--seconds", 2, "--seed", 5, "--out", tmp_path, "-j", 1)
    # On a busy machine no cell may end in time, and that is not green.
    assert result.exit_code == (not read_run(tmp_path).results), result.output
    assert "Causes: 0 known, 0 new." in result.output
    assert read_run(tmp_path).environment["fuzz_seed"] == 5
    assert (tmp_path / "index.html").exists()


def test_it_does_not_spin_when_no_adapter_can_run(project):
    result = parity("fuzz", "--adapters", "elsewhere", "--seconds", 3000)
    assert (result.exit_code, "NOTHING WAS CHECKED" in result.output) == (1, True)
    assert [each.status for each in read_run("parity-report").results] == ["skipped"]


@pytest.mark.parametrize("options", [["--seconds", "0"], ["--seed", "-1"], ["--adapters", "troch"]])
def test_bad_usage_writes_nothing(tmp_path, options):
    assert parity("fuzz", *options, "--out", tmp_path / "out").exit_code == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.nightly
def test_it_finds_pytorch_s_long_half_precision_sums_unaided():
    pytest.importorskip("torch")
    wanted, adapter = {"adaptive_avg_pool3d", "embedding", "layer_norm"}, load_adapter("torch")
    for case in itertools.islice(fuzz_cases(0), 10_000):
        if case.half_dtypes and wanted.intersection(case.ops):
            wanted -= {each.op for each in judge(case, adapter).findings if each.variant == "sum_in_half"}
        if not wanted:
            break
    assert not wanted


def test_the_summary_names_the_op_of_a_fault_with_no_node_and_why_cells_were_unsupported():
    layers = "[{op: gru, hidden_size: 2, num_layers: 2, bias: false}, {op: lstm, hidden_size: 2}]"
    case, triage = case_from(f"inputs: {{x: {{shape: [2, 3, 4]}}}}\nmodel: {layers}"), Triage(KnownDifferences.load())
    known = Known(id="paddle-recurrent-without-bias-raises", reason="It raises.")
    triage.add(case, cell("known", findings=[finding(node="", op="", check="fault", known=known)]))
    for reason in [*(f"no kernel {name} here" for name in "abbcd"), *["no autocast"] * 2, "it is too long", "why"]:
        triage.add(case, cell("unsupported", reason=reason))
    lines = [" ".join(line.split()) for line in "\n".join(summary(triage, 9)).splitlines()]
    assert f"{known.id} 1 gru" in lines
    assert lines[-6:-1] == [
        "5 unsupported: no kernel (b, a, c and 1 more) here",
        "2 unsupported: no autocast",
        "1 unsupported: it is too long",
        "1 unsupported for other reasons",
        "Differences in 1 op or optimizer: gru.",
    ]
