"""Coverage counts what was judged, and blames an op only for its own fault."""

import pytest

from harness.adapter.registry import load_adapter
from harness.results import CaseInfo
from harness.runner.environment import new_run
from harness.runner.settings import Settings
from harness.verdict.cell import judge
from parity_reports.coverage import coverage
from parity_reports.summary import Grid
from support.cases import case_from
from support.runs import BIASED, cell, finding, run_of

BRANCHING = """
inputs: {x: {shape: [4, 3]}}
model:
  - {op: linear, name: fc, out_features: 2}
  - abs
  - {op: mean, name: size}
  - {op: lt, name: small, other: 100}
  - {op: cond, name: gate, inputs: [fc], if: small, then: [tanh], else: [elu]}
  - mean
train:
  steps: 2
  optimizer: {type: sgd, lr: 0.1, schedule: {type: step, step_size: 1}, clip: {type: norm, max_norm: 1}}
"""


def shown(run):
    return {op: [entry.shown[0] for entry in row] for op, row in coverage(run, Grid(run)).items()}


def judged(text, adapter="dygraph"):
    case, run = case_from(text), new_run(Settings(), [adapter], "cpu", strict=False)
    run.cases, run.results = {case.name: case.info}, [judge(case, load_adapter(adapter))]
    return run


@pytest.mark.parametrize("adapter", ["dygraph", "to-static"])
def test_a_branch_that_never_runs_is_untested_and_schedules_and_clips_have_rows(adapter):
    table = shown(judged(BRANCHING, adapter))
    assert {op for op, row in table.items() if row == ["pass"]} == {
        *("linear", "abs", "mean", "lt", "tanh"),
        *("sgd", "schedule_step", "clip_norm"),
    }
    assert table["elu"] == table["schedule_linear"] == table["clip_value"] == ["untested"]


def test_a_wrong_expect_fails_the_case_and_not_the_op():
    run = judged("inputs: {x: {values: [1.0, 2.0]}}\nmodel: [{op: relu, name: y}]\nexpect: {y: [1.0, 3.0]}")
    assert (run.results[0].status, shown(run)["relu"]) == ("fail", ["pass"])


def test_the_linear_schedule_is_not_the_linear_op():
    result = cell("fail", findings=[finding(op="linear", phase="update")], passed_ops=["linear", "schedule_linear"])
    run = run_of(result, cases={"cnn": CaseInfo(ops=["linear"], schedules=["schedule_linear"])})
    assert shown(run) == {"schedule_linear": ["fail"], "linear": ["pass"]}


def test_results_of_format_1_blame_the_op_at_fault_and_credit_only_what_was_audited():
    results = [
        cell("fail", findings=[finding()]),
        cell("known", adapter="paddle", findings=[finding(known=BIASED)]),
        cell("known", adapter="crashes", findings=[finding(check="fault", known=BIASED)]),
        cell("skipped", adapter="absent"),
    ]
    assert shown(run_of(*results, cases={"cnn": CaseInfo(ops=["batch_norm", "relu"])}, catalogue=["lstm"])) == {
        "batch_norm": ["fail", "known", "known", "untested"],
        "lstm": ["untested"] * 4,
        "relu": ["pass", "pass", "untested", "untested"],
    }
