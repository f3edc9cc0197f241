import dataclasses

import pytest
from click.testing import CliRunner

from harness.adapter.registry import load_adapter
from harness.cli import main
from harness.fuzz.models import case_of
from harness.selftest import scorecard
from harness.selftest.fault import Catch, plant, planted_faults
from harness.selftest.finals import allclose_alarms
from harness.selftest.halves import score_half_fault
from harness.selftest.sensitivity import REQUIRED_SIZE, FaultScore, score_fault

pytest.importorskip("torch")

FAULTS = {fault.name: fault for fault in planted_faults()}


SLOW = ("one branch frozen in", "Adam's rate", "no backward pass through the branch", "running statistics not tracked")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.nightly] * name.startswith(SLOW)) for name in FAULTS]
)
def test_a_planted_fault_is_one_finding_in_the_right_place(name):
    """The faults of the kind `scenario twins` are the weaknesses that each twin exists to catch."""
    catch = plant(FAULTS[name], REQUIRED_SIZE)
    messages = [finding.message for finding in catch.findings]
    assert catch.placed, messages
    assert catch.named == bool(FAULTS[name].causes), messages
    assert len(messages) == 1


def test_a_fault_of_size_zero_is_no_fault():
    assert plant(FAULTS["conv1 scaled"], 0).findings == []


def test_allclose_misses_a_small_fault_that_the_referee_sees_far_smaller():
    score = score_fault(FAULTS["logits.weight.grad scaled"], ladder=True)
    assert score.allclose[0] is False
    assert score.smallest["float32"] <= 1e-5
    assert score.smallest["float64"] <= 1e-7


def test_a_framework_s_warnings_stay_out_of_the_scorecard(recwarn):
    inputs = {"x": {"shape": [2, 3], "requires_grad": True}, "target": {"shape": [2, 3], "uniform": [0.1, 0.9]}}
    model = [{"op": "kl_div", "inputs": ["x", "target"], "reduction": "mean"}]
    assert allclose_alarms(case_of("warns", {"inputs": inputs, "model": model}), load_adapter("torch")) == [False] * 2
    assert not recwarn.list


def test_assert_close_is_given_the_spoiled_tensor():
    scores = [score_half_fault(FAULTS[name]) for name in ("gradient times 1.0001", "gradient summed in bfloat16")]
    assert [score.is_caught_by_assert_close for score in scores] == [False, True]


def test_a_misplaced_finding_is_a_shortfall():
    fault = FAULTS["conv1 scaled"]
    catch = Catch(dataclasses.replace(fault, step=1), plant(fault, REQUIRED_SIZE).findings)
    assert scorecard.shortfalls([FaultScore(catch, [False, False], {})], [])[0].startswith("Missed 'conv1 scaled'")


@pytest.mark.parametrize("in_part", [True, False])
@pytest.mark.nightly
def test_the_quick_selftest_passes(monkeypatch, in_part):
    if in_part:
        # The first fault of each table. Every fault has a test of its own above.
        monkeypatch.setattr("harness.cli.selftest._QUICK_STRIDE", len(FAULTS))
        monkeypatch.setattr("harness.cli.selftest._QUICK_RUNS", 4)
    pytest.importorskip("paddle")
    outcome = CliRunner().invoke(main, ["selftest", "--quick", "-j", "1"])
    assert outcome.exit_code == 0, outcome.output
    assert all(f"| {row} " in outcome.output for row in ("random", "half precision", "matrix product times 1.0001"))
