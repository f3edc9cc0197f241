import subprocess
import sys

import pytest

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
