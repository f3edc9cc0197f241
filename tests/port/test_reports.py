"""A port's result as a truth value, and as one cell of a report that others share."""

import sys

import numpy as np
import torch
from click.testing import CliRunner
from torch import nn

from harness import check_parity
from harness.cli import main
from harness.gate import judge
from harness.port.check import ParityResult
from harness.results import CaseInfo
from harness.store import read_run, write_report
from harness.store.joining import add_to_report
from support.runs import cell, run_of

X = np.random.default_rng(0).standard_normal((2, 4), np.float32)


def statuses(out):
    return [result.status for result in read_run(out).results]


def test_a_result_is_false_unless_the_sides_agree_and_unnamed_ones_do_not_replace_each_other(tmp_path):
    assert not check_parity(nn.LayerNorm(4), nn.LayerNorm(4, 1e-2), X, out=tmp_path)
    assert check_parity(nn.LayerNorm(4), nn.LayerNorm(4), X, out=tmp_path)
    assert statuses(tmp_path) == ["fail", "pass"]
    for eps in (1e-2, 1e-5):
        check_parity(nn.LayerNorm(4), nn.LayerNorm(4, eps), X, out=tmp_path / "named", name="mine")
    assert statuses(tmp_path / "named") == ["pass"]


def test_a_known_difference_is_false_only_if_strict():
    known, unsupported = (ParityResult(**dict(cell(status))) for status in ("known", "unsupported"))
    assert known and not unsupported
    known._strict = True
    assert not known


def test_ports_from_two_files_are_two_cells_and_a_mended_one_replaces_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "from torch import nn\nimport os\ndef ref(): return nn.LayerNorm(4)\n"
    for name in ("encoder", "decoder"):
        (tmp_path / f"{name}.py").write_text(source + "def port(): return nn.LayerNorm(4, float(os.environ['EPS']))\n")

    def port(name, eps):
        CliRunner().invoke(main, ["port", f"{name}.py:ref", f"{name}.py:port", "--input", "2,4"], env={"EPS": eps})
        return statuses("parity-report")

    assert port("encoder", "1e-2") == ["fail"]
    assert port("decoder", "1e-5") == port("decoder", "1e-5") == ["fail", "pass"]
    assert port("./encoder", "1e-5") == ["pass", "pass"]
    assert read_run("parity-report").results[0].command == "parity port decoder.py:ref decoder.py:port --input 2,4"


def test_a_used_report_takes_the_date_and_the_verdict_of_the_last_port(tmp_path):
    for status in ("known", "unsupported"):
        write_report(run_of(cell(case="earlier"), started="2020-01-01T00:00:00+00:00"), tmp_path)
        add_to_report(tmp_path, cell(status), CaseInfo(path="here"), strict=status == "known", named=False)
        run = read_run(tmp_path)
        assert (judge(run).passed, run.started.startswith("2020")) == (False, False)


def test_a_result_gives_the_pairing_the_conversions_the_inputs_and_the_calling_test():
    class Transposed(nn.Module):
        def __init__(self):
            super().__init__()
            self.kernel, self.spare = nn.Parameter(torch.zeros(4, 3)), nn.Parameter(torch.zeros(7))

        def forward(self, x):
            return x @ self.kernel

    result = check_parity(nn.Linear(4, 3, bias=False), Transposed(), X)
    assert [(pair.reference, pair.name, pair.conversion) for pair in result.reference.pairing] == [
        ("weight", "kernel", "transposed"),
        (None, "spare", ""),
    ]
    assert [(each.name, each.description) for each in result.inputs] == [("inputs[0]", "float32 [2, 4]")]
    assert result.command.startswith("pytest ") and result.command.endswith("the_calling_test")
