"""Coverage counts what was judged, and blames an op only for its own fault."""

import pytest

from harness.adapter.registry import load_adapter
from harness.results import CaseInfo
from harness.runner.environment import new_run
from harness.runner.settings import Settings
from harness.store import render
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


@pytest.mark.parametrize("adapter", ["dygraph", "to-static"])
@pytest.mark.parametrize(
    ("rest", "op", "lacking"),
    [
        ("model: [tanh]", "tanh", []),
        ("model: [tanh, sign]", "tanh", ["x.grad"]),
        ("model: [tanh, sign]", "sign", []),
        ("model: [{op: mul, inputs: [x, y]}]", "mul", ["other.grad"]),
        ("model: [{op: linear, out_features: 2, frozen: [bias]}]", "linear", ["bias.grad"]),
        ("model: [batch_norm]", "batch_norm", []),
        (
            "model: [batch_norm]\nphases: [{name: a, steps: 1, events: [{step: 0, layers: eval}]}]",
            "batch_norm",
            ["running_mean", "running_var"],
        ),
        ("model: [prelu, mean]\ntrain: {steps: 2, optimizer: adam}", "adam", []),
        ("model: [prelu, mean]\ntrain: {steps: 1, optimizer: adam}", "adam", ["a later update"]),
        ("model: [prelu, sign, mean]\ntrain: {steps: 2, optimizer: adamw}", "adamw", ["an update", "a later update"]),
    ],
)
def test_a_pass_names_the_gradients_buffers_and_updates_that_were_not_judged(adapter, rest, op, lacking):
    other = ", y: {shape: [4, 3]}" * ("[x, y]" in rest)
    run = judged(f"inputs: {{x: {{shape: [4, 3], requires_grad: true}}{other}}}\n{rest}", adapter)
    (covered,) = coverage(run, Grid(run))[op]
    assert (covered.shown, covered.not_judged) == (("pass", 1), lacking)


def test_the_page_shows_a_part_as_not_judged_until_some_case_judges_it():
    forward, both = (
        cell(case=str(done), passed_ops=["tanh"], parts={"tanh": {"x.grad": done}}) for done in (False, True)
    )
    for words in ("not judged: x.grad", "1 of the passes judged in part"):
        assert words in render("html", run_of(forward))
        assert words not in render("html", run_of(forward, both))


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
