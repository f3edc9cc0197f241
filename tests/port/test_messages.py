"""Findings say which side is which, give sizes and lines, and come once for each cause."""

import inspect

import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import torch
from paddle import nn as pnn
from torch import nn

from harness import check_parity
from harness.compare.sizes import relative
from harness.port import summary
from support.port_models import normal

X = normal(6, 8)


class Reference(nn.Module):
    def __init__(self, rate=0.0):
        super().__init__()
        self.bn, self.rate = nn.BatchNorm1d(8), rate

    def forward(self, x):
        x = self.bn(x)
        return nn.functional.dropout(nn.functional.gelu(x), self.rate)


class Port(pnn.Layer):
    def __init__(self, momentum=0.9, approximate=False, rate=0.0):
        super().__init__()
        self.norm, self.approximate, self.drop = pnn.BatchNorm1D(8, momentum), approximate, pnn.Dropout(rate)

    def forward(self, x):
        x = self.norm(x)
        return self.drop(pnn.functional.gelu(x, self.approximate))


def lines(offset):
    return [f"test_messages.py:{inspect.getsourcelines(each.forward)[1] + offset}" for each in (Port, Reference)]


def lines_of(finding):
    return [each.rpartition("/")[2] for each in (finding.source, finding.other_source)]


def test_both_lines_are_given_for_an_op_and_for_a_buffer():
    activation, momentum = check_parity(Reference(), Port(0.1, True), X).findings
    assert "first where both call gelu" in activation.message and lines_of(activation) == lines(2)
    assert "from the reference's by 8 times its size" in momentum.message and lines_of(momentum) == lines(1)


def test_both_lines_are_given_for_dropout():
    findings = check_parity(Reference(0.1), Port(rate=0.3), X).findings
    assert [lines_of(each) for each in findings if each.op == "dropout"] == [lines(2)]


def test_another_width_is_one_finding():
    result = check_parity(*(nn.Sequential(nn.Linear(8, width), nn.LayerNorm(width)) for width in (4, 5)), X)
    (finding,) = result.findings
    assert "the reference's 0.weight has the shape [4, 8], and the port's 0.weight [5, 8]" in finding.cause
    assert (finding.variant, finding.other_nodes) == ("weight_shapes", ["1"])
    assert "(1 gradient)" in summary(result) and "pairs=" not in summary(result)


def test_shapes_are_given_in_one_layout():
    (finding,) = check_parity(nn.Linear(8, 4), pnn.Linear(7, 4), X).findings
    assert "[4, 8], and the port's weight [4, 7] (stored as [7, 4])" in finding.cause


def test_a_missing_bias_and_a_tied_weight_are_one_finding_each():
    assert [each.variant for each in check_parity(nn.Linear(8, 4), nn.Linear(8, 4, False), X).findings] == ["unpaired"]
    reference, port = (nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)) for _ in range(2))
    port[1].weight = port[0].weight
    assert [each.variant for each in check_parity(reference, port, X).findings] == ["tied"]


def test_outputs_of_other_shapes_have_no_relative_difference():
    (finding,) = check_parity(lambda x: x.tanh(), lambda x: x[:, :3].tanh(), torch.tensor(X)).findings
    assert "the two have other shapes" in finding.message and " inf" not in finding.message


@pytest.mark.parametrize(
    ("share", "text"),
    [(8.0, "8 times"), (1234.0, "1,200 times"), (1.0, "100% of"), (0.07, "7% of"), (2e-5, "2e-05 of")],
)
def test_a_relative_size(share, text):
    assert relative(share) == f"{text} its size"
