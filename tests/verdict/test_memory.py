import subprocess
import sys
import tracemalloc

import pytest

from harness.adapter.driver import Driver
from harness.adapter.registry import load_adapter
from harness.referee import Audit, replay
from harness.verdict import judge
from support.cases import adapter_running, case_from, node

RUN = """
import gc, resource, sys
from pathlib import Path
from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.verdict import judge
# A step that only the cycle collector frees would pile up on a model with few, large arrays.
gc.disable()
result = judge(load_cases(Path(sys.argv[1]))[0], load_adapter("static"), nudge=True)
print(result.status, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
CASE = """
inputs: {x: {shape: [32, 200]}, label: {shape: [32], dtype: int64, high: 10}}
model:
  - {op: linear, out_features: 64}
  - relu
  - {op: linear, name: y, out_features: 10}
  - {op: cross_entropy, inputs: [y, label]}
train: {steps: STEPS, optimizer: {type: sgd, momentum: 0.9}}
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs getrusage")
@pytest.mark.nightly
def test_peak_memory_does_not_grow_with_the_steps(tmp_path):
    peaks = []
    for steps in (50, 500):
        (tmp_path / "case.yaml").write_text(CASE.replace("STEPS", str(steps)))
        printed = subprocess.run(
            [sys.executable, "-c", RUN, tmp_path / "case.yaml"], capture_output=True, text=True, check=True
        )
        status, peak = printed.stdout.split()
        assert status == "pass"
        peaks.append(int(peak))
    assert peaks[1] < 1.1 * peaks[0]


def test_the_audit_of_a_large_model_holds_a_few_nodes_at_a_time(monkeypatch):
    monkeypatch.setattr(replay, "_LARGE", 0)
    peaks = []
    for depth in (4, 40):
        case = case_from(f"inputs: {{x: {{shape: [200, 200], requires_grad: true}}}}\nmodel: {['tanh'] * depth}")
        driver = Driver(case, load_adapter("dygraph"), "cpu")
        (step,) = driver.steps(recorded=True)
        tracemalloc.start()
        try:
            Audit(driver.conditions).step(step)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


UNROLLED = """
inputs: {x: {shape: [6, 3, 4]}}
model:
  - {op: unroll, layers: [{op: linear, out_features: 4}, batch_norm, tanh]}
  - {op: layer_norm, name: norm}
  - {op: linear, out_features: 2}
  - mean
train: {steps: 2, optimizer: adam}
"""


@pytest.mark.parametrize("eps", [1e-5, 1e-2])
def test_nodes_that_are_computed_again_give_the_same_verdict(monkeypatch, eps):
    """The unrolled batch norm changes its buffers three times in a pass, and must not do so again."""
    adapter = adapter_running(lambda document: node(document, "norm").update(eps=eps))
    kept = judge(case_from(UNROLLED), adapter)
    monkeypatch.setattr(replay, "_LARGE", 0)
    assert judge(case_from(UNROLLED), adapter) == kept
    assert [finding.node for finding in kept.findings] == ["norm"] * (eps != 1e-5)
