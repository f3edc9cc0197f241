"""An adapter without a backward pass is judged on its values, and gets no credit for the rest."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.adapter.forward_only import NOTE
from harness.case.load import shipped_suite
from harness.cli import main
from harness.verdict import judge
from support import runtimes
from support.cases import case_from
from support.projects import CASE

ONE_STEP = """
inputs: {x: {values: [[0.0, 0.0], [0.0, 0.0]], requires_grad: true}}
model:
  - {op: tanh, name: squash}
  - {op: linear, name: fc, out_features: 3}
  - {op: tanh, name: out}
"""
PHASES = """
phases:
  - {name: one, steps: 1}
  - {name: two, steps: 2, events: [{step: 0, freeze: [fc]}, {step: 1, unfreeze: [fc]}]}
compare:
  - {tensors: [gradients], phase: one, against: {phase: two}, at: first}
  - {tensors: [x.grad, squash], phase: one, against: {phase: two}, at: first}
"""


def judged(text, adapter=runtimes.Runtime):
    return judge(case_from(text), adapter())


@pytest.mark.parametrize("more", ["", "expect: {squash: [[0, 0], [0, 0]], x.grad: [[9, 9], [9, 9]]}", PHASES])
def test_values_are_judged_and_gradients_are_not(more):
    result = judged(ONE_STEP + more)
    assert (result.status, result.notes.count(NOTE)) == ("pass", 1), result.reason
    assert [each.description.endswith("gradients aside") for each in result.comparisons] == [True] * (more == PHASES)
    assert "backward" not in result.counts


def test_wrong_value_is_placed():
    (finding,) = judged(ONE_STEP, runtimes.WrongLinear).findings
    assert (finding.node, finding.phase) == ("fc", "forward")


def test_expected_value_is_still_held():
    assert judged(ONE_STEP + "expect: {squash: [[0, 0], [0, 1]]}").status == "fail"


def test_case_that_trains_is_unsupported():
    result = judged(CASE)
    assert (result.status, result.reason) == ("unsupported", "runtime is forward-only, and the case trains with sgd")


def test_missing_gradients_are_an_error_unless_declared():
    result = judged(ONE_STEP, runtimes.Undeclared)
    assert (result.status, "gradients lacks" in result.reason) == ("error", True)


@pytest.mark.parametrize(
    ("name", "status", "ending"),
    [
        ("Runtime", 0, "conforms in all that it declares: 3 ops, forward only."),
        ("WrongLinear", 1, "does not conform."),
        ("WithOptimizer", 2, "it is `forward_only`, and yet has `optimizers`"),
    ],
)
def test_conformance(name, status, ending, project, monkeypatch):
    monkeypatch.setattr("harness.fuzz.conformance.shipped_suite", lambda: shipped_suite() / "basics")
    shutil.copy(Path(runtimes.__file__), project.site)
    project.install("runtimes", {"runtime": f"runtimes:{name}"})
    outcome = CliRunner().invoke(main, ["conformance", "runtime", "--count", "4", "-j", "1"])
    assert (outcome.exit_code, ending in outcome.output) == (status, True), outcome.output
