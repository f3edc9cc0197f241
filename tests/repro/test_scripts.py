import ast
import dataclasses
import math
import sys

import pytest

from harness.case import load_cases
from harness.case.load import shipped_suite
from harness.errors import UnsupportedError
from harness.repro.script import scripts
from harness.repro.trial import reproduce, run_script
from harness.results import Finding, Result
from harness.runner.pool import Pool, Settings
from harness.shrink.moves import Witness
from support.scripts import case_from, parity, status_in_torch, witness_on

TRAINING = """
    inputs:
      x: {shape: [4, 3], requires_grad: true}
    model:
      - {op: linear, name: fc, out_features: 3}
      - {op: batch_norm, name: bn, frozen: [bias]}
      - {op: dropout, p: 0.25}
      - {op: linear, name: tied, out_features: 3, tie: {weight: fc.weight}}
      - {op: mean, name: m}
      - {op: lt, name: small, other: 100}
      - {op: cond, name: gate, inputs: [tied], if: small, then: [tanh]}
      - {op: mse_loss, name: loss, inputs: [gate, x]}
    train:
      accumulate: 2
      optimizer:
        type: sgd
        lr: 0.1
        momentum: 0.9
        groups: [{params: [bn], lr: 0.3}]
        schedule: {type: step, step_size: 1, gamma: 0.5}
        clip: {type: norm, max_norm: 0.5}
    phases:
      - {name: first, steps: 2, save: {as: checkpoint}}
      - {name: second, steps: 2, load: {from: first}, events: [{step: 1, layers: eval}]}
"""
TENSORS = [
    ("forward", "tied", "outputs = model("),
    ("backward", "x.grad", "outputs[0].backward"),
    ("backward", "bn.grad", "outputs[0].backward"),
    ("backward", "fc.weight.grad", "outputs[0].backward"),
    ("state", "bn.running_var", "outputs = model("),
    ("update", "bn.weight", "schedule.step"),
    ("update", "fc.weight.momentum_buffer", "optimizer.load_state_dict"),
]


def claimed(case, adapter, phase, tensor, step=0, **more):
    """A finding that the framework does not have."""
    finding = Finding(step=step, node="fc", op="linear", phase=phase, tensor=tensor, **more)
    return Witness(case, Result(case=case.name, adapter=adapter, device="cpu", status="fail"), finding)


@pytest.mark.parametrize(("phase", "tensor", "needed"), TENSORS)
def test_a_script_passes_where_the_framework_is_right_and_fails_where_not(tmp_path, phase, tensor, needed):
    pytest.importorskip("torch")
    script = next(scripts(claimed(case_from(tmp_path, TRAINING), "torch", phase, tensor, step=3)))
    assert needed in script
    assert status_in_torch(script, tmp_path) == 0
    assert status_in_torch(script.replace("lr=0.1", "lr=0.12").replace("'lr': 0.3", "'lr': 0.36"), tmp_path) == 1


def test_an_exported_script_exports(tmp_path):
    pytest.importorskip("torch")
    case = case_from(tmp_path, "{inputs: {x: {shape: [2, 3]}}, model: [{op: linear, name: fc, out_features: 2}]}")
    script = next(scripts(claimed(case, "torch-export", "backward", "fc.weight.grad")))
    assert "torch.export.export(model" in script
    assert status_in_torch(script, tmp_path) == 0


@pytest.mark.parametrize("adapter", ["torch", "torch-compile", "paddle", "paddle-static", "paddle-sot"])
def test_text_from_a_case_or_a_framework_stays_text(tmp_path, adapter):
    name = '"""\\nraise SystemExit(7) # coding: rot13 {0}'
    case = case_from(tmp_path, f"{{inputs: {{'{name}': {{shape: [2]}}}}, model: [{{op: relu, name: '{name}!'}}]}}")
    cause = 'it says """\r\nraise SystemExit(7)\x00\x0c'
    script = next(scripts(claimed(case, adapter, "forward", f"{name}!", cause=cause)))
    tree = ast.parse(script.encode())
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    assert imported == {"sys", "numpy", adapter.partition("-")[0]}
    assert "SystemExit" not in ast.unparse(tree)


@pytest.mark.parametrize(
    ("adapter", "train", "more", "why"),
    [
        ("dygraph", "", {}, "writes no scripts"),
        ("torch", "places: 2", {}, "several places"),
        ("torch", "", {"check": "expect"}, "a miss of `expect`"),
        ("paddle-static", "accumulate: 2", {}, "`accumulate` in static mode"),
    ],
)
def test_it_says_why_it_cannot_write_one(tmp_path, adapter, train, more, why):
    model = "inputs: {x: {shape: [2, 3]}}, model: [{op: linear, name: fc, out_features: 2}, mean]"
    case = case_from(tmp_path, f"{{{model}, train: {{steps: 2, optimizer: sgd, {train}}}}}")
    with pytest.raises(UnsupportedError, match=why):
        list(scripts(claimed(case, adapter, "forward", "fc", **more)))


def test_a_script_that_fails_for_another_reason_does_not_count(tmp_path, monkeypatch):
    case = case_from(tmp_path, "{inputs: {x: {shape: [2]}}, model: [{op: relu, name: fc}]}")
    witness = claimed(case, "torch", "forward", "fc")
    said = "At step 0, in the forward pass of fc (linear): the framework raised ValueError: no kernel for 3 axes."
    raised = dataclasses.replace(
        witness, finding=witness.finding.model_copy(update={"check": "fault", "message": said})
    )
    for given, script, shows in [
        (witness, "raise ValueError('no kernel for 2 axes')", False),
        (raised, "raise ValueError('no kernel for 2 axes')", True),
        (raised, "raise ValueError('a typo')", False),
        (raised, "import os; os.abort()", False),
    ]:
        monkeypatch.setattr("harness.repro.trial.scripts", lambda _, script=script: [script])
        assert reproduce(given, Settings(), math.inf).shows is shows


def test_the_command_writes_a_short_script_for_a_real_difference(tmp_path):
    pytest.importorskip("paddle")
    path, out = shipped_suite() / "differences" / "rmsprop_small_gradient.yaml", tmp_path / "bug.py"
    result = parity("repro", path, "--adapter", "paddle", "--out", out, "--timeout", 600)
    assert result.exit_code == 0, result.output
    assert result.output.endswith("WRONG\n")
    assert "paddle.optimizer.RMSProp" in out.read_text()
    assert len(out.read_text().splitlines()) < 60


def test_the_script_of_a_crash_crashes():
    pytest.importorskip("paddle")
    (case, *_) = load_cases(shipped_suite() / "differences" / "prelu_input_without_gradient.yaml")
    with Pool(Settings(rerun=False)) as pool:
        witness = witness_on(pool, case, "paddle", check="fault")
    assert run_script(next(scripts(witness)), sys.executable, math.inf).returncode < 0
