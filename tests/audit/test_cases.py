"""Recorded calls, written as cases."""

import re
import sys
from pathlib import Path

import pytest
import torch

import harness
from harness.adapter.registry import load_adapter
from harness.audit import AuditError
from harness.case import load_cases
from harness.errors import InputError
from harness.verdict import judge
from support.replaced_kernels import scaled, train
from support.scripts import parity

STALLED_SUM = """
import torch
torch.nn.Embedding(4, 8, dtype=torch.bfloat16)(torch.ones(3000, dtype=torch.int64)).sum().backward()
"""


def failing_case(out, function, *arguments):
    with pytest.raises(AuditError) as raised, harness.audited(out=out):
        function(*arguments)
    finding = next(each for each in raised.value.result.findings if not each.known)
    return finding, Path(re.search(r"The call is the case (.*)\.$", finding.message)[1])


def judged(path):
    (case,) = load_cases(path)
    return judge(case, load_adapter("torch"))


def fused_sgd(dtype):
    weight = torch.randn(5, 40, dtype=dtype, requires_grad=True)
    weight.square().sum().backward()
    torch.optim.SGD([weight], 0.25, fused=True).step()


def channels_last_group_norm(dtype):
    x = (torch.randn(2, 4, 8, 8) + 1000).to(memory_format=torch.channels_last)
    torch.nn.functional.group_norm(x, 2)


@pytest.mark.parametrize(("kernel", "dtype"), [("addmm", torch.float32), ("gelu_backward", torch.bfloat16)])
def test_the_case_of_a_failing_call_shows_the_same_fault(kernel, dtype, tmp_path):
    with scaled(kernel, 1.001):
        finding, path = failing_case(tmp_path, train, dtype)
        again = judged(path).findings[0]
    assert (again.op, again.phase, again.cause) == (finding.op, finding.phase, finding.cause)
    assert judged(path).status == "pass"


@pytest.mark.parametrize(("script", "dtype"), [(fused_sgd, torch.bfloat16), (channels_last_group_norm, torch.float32)])
def test_the_case_keeps_what_selects_the_kernel(script, dtype, tmp_path):
    torch.manual_seed(0)
    finding, path = failing_case(tmp_path, script, dtype)
    assert (finding.op, finding.variant) in [(each.op, each.variant) for each in judged(path).findings]


def test_a_users_file_stays(tmp_path):
    with scaled("gelu", 1.001):
        _, first = failing_case(tmp_path, train, torch.float32)
        assert failing_case(tmp_path, train, torch.float32)[1] == first
        first.write_text("mine")
        _, second = failing_case(tmp_path, train, torch.float32)
    assert first.read_text() == "mine"
    assert load_cases(second)


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write cases"), harness.audited(cases=tmp_path / "file" / "cases"):
        pytest.fail("the block ran")


def test_every_distinct_call_is_one_case_that_passes(tmp_path):
    with harness.audited(cases=tmp_path) as audit:
        for _ in range(2):
            layer = torch.nn.Linear(200, 100)
            torch.nn.functional.gelu(layer(torch.randn(3, 200))).sum().backward()
    paths = sorted(tmp_path.glob("*.yaml"))
    assert [path.stem[:-9] for path in paths] == ["gelu", "gelu", "linear", "matmul", "sum", "sum"]
    assert audit.result.scope["Cases"] == f"6 in {tmp_path}"
    assert [judged(path).status for path in paths] == ["pass"] * 6


@pytest.mark.nightly
def test_run_shrink_and_repro_take_over(project):
    Path("train.py").write_text(STALLED_SUM)
    ran = parity("audit", "--cases", "suite", "--", sys.executable, "train.py")
    path = Path("parity-report/failing-calls/embedding_backward.yaml")
    assert (ran.exit_code, str(path) in " ".join(ran.output.split())) == (1, True)
    assert parity("run", "suite", "--out", "suite-report").exit_code == 0
    assert "kept in half" in parity("run", path, "--adapters", "torch", "--strict", "--out", "again").output
    assert parity("shrink", path, "--adapter", "torch", "--out", "small.yaml").exit_code == 0
    assert parity("repro", "small.yaml", "--adapter", "torch", "--out", "script.py").exit_code == 0
    assert "embedding" in Path("script.py").read_text().lower()
