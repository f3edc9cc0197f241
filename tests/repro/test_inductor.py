"""Inductor compiles for seconds on end, so the ordinary suite has one small case for it."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.case.load import shipped_suite
from harness.cli import main
from harness.runner.pool import Pool, Settings
from harness.verdict import judge
from support.scripts import status_in_torch, witness_on

pytest.importorskip("torch")

VARIANT = "gradient_counts_whole_window"


def test_torch_compile_runs_inductor_and_is_audited():
    (case,) = load_cases(shipped_suite() / "differences" / "avg_pool_partial_window_gradient.yaml")
    # Only Inductor's kernel has this fault, so the finding proves that its code ran and was judged.
    assert judge(case, load_adapter("torch")).status == "pass"
    (finding,) = judge(case, load_adapter("torch-compile")).findings
    assert (finding.node, finding.phase, finding.variant) == ("pool", "backward", VARIANT)
    assert finding.worst[0].value == pytest.approx(2 / 3)
    assert finding.worst[0].expected == pytest.approx(5 / 6)


@pytest.mark.nightly
def test_the_pooling_gradient_is_found_in_ten_layers_shrunk_and_shown(tmp_path):
    path, small, script = (
        shipped_suite() / "models" / "ceil_mode_cnn.yaml",
        tmp_path / "small.yaml",
        tmp_path / "bug.py",
    )
    (case,) = load_cases(path)
    with Pool(Settings(timeout=900)) as pool:
        witness = witness_on(pool, case, "torch-compile")
    assert len(case.model) == 10
    assert (witness.result.status, witness.finding.node, witness.finding.variant) == ("known", "pool", VARIANT)

    common = ["--adapter", "torch-compile", "--timeout", "900"]
    shrunk = CliRunner().invoke(main, ["shrink", str(path), *common, "--seconds", "300", "--out", str(small)])
    assert shrunk.exit_code == 0, shrunk.output
    assert len(load_cases(small)[0].model) <= 3

    written = CliRunner().invoke(main, ["repro", str(small), *common, "--no-shrink", "--out", str(script)])
    assert written.exit_code == 0, written.output
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (1, "WRONG")
    assert (
        status_in_torch(
            script.read_text().replace("torch.compile(model, fullgraph=True, dynamic=False)", "model"), tmp_path
        )
        == 0
    )
    print(shrunk.output, small.read_text(), script.read_text(), ran.stdout)
