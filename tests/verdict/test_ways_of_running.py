"""Layouts, and the forms of an optimizer."""

import numpy as np
import pytest
import torch

from harness.adapter.layouts import laid_out
from harness.adapter.registry import load_adapter
from harness.case.flat import Flat
from harness.ops import RULES
from harness.support.documents import DocumentError
from harness.verdict import judge
from parity_adapters.torch.planted import plants
from parity_adapters.torch.planted.bench import Planted
from support.cases import case_from

MODEL = """
inputs: {x: {shape: [2, 3, 5, 4], requires_grad: true}}
model: [{op: conv2d, name: conv, out_channels: 4, kernel_size: 2}, tanh, mean]
"""


def trained(optimizer):
    return case_from(f"{MODEL}train: {{steps: 3, optimizer: {{lr: 0.1, weight_decay: 0.1, {optimizer}}}}}")


@pytest.mark.parametrize("adapter", ["dygraph", "static", "torch"])
@pytest.mark.parametrize(
    "optimizer",
    [
        *(f"type: {name}, maximize: true, foreach: true" for name in sorted(RULES)),
        *(f"type: {name}, fused: true" for name in ("adagrad", "adam", "adamw", "sgd")),
        "type: adam, maximize: true, groups: [{params: conv.bias, maximize: false}]",
    ],
)
def test_each_form_of_an_optimizer_passes(adapter, optimizer):
    result = judge(trained(optimizer), load_adapter(adapter))
    assert (result.status, result.findings) == ("pass", [])


def test_an_ignored_maximize_is_named(monkeypatch):
    step = torch.optim.Adam.step
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda self: self.param_groups[0].update(maximize=False) or step(self)
    )
    findings = judge(trained("type: adam, maximize: true"), load_adapter("torch")).findings
    assert {finding.variant for finding in findings} == {"maximize_ignored"}


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("type: rmsprop, fused: true", "fused"),
        ("type: adam, fused: true, foreach: true", "cannot both be true"),
        ("type: adam, groups: [{params: conv.bias, fused: true}]", "whole optimizer"),
    ],
)
def test_a_form_that_pytorch_has_nowhere_is_refused(optimizer, message):
    with pytest.raises(DocumentError, match=message):
        trained(optimizer)


def test_a_form_is_an_argument_and_a_feature_only_when_it_is_on():
    off, on = trained("type: sgd, foreach: false"), trained("type: sgd, fused: true, maximize: true")
    rule = off.stages[0].objectives[0].optimizer.rule
    assert set(rule.arguments) == {"lr", "weight_decay", "momentum", "dampening", "nesterov"}
    assert [case.features(case.stages[0]) for case in (off, on)] == [set(), {"fused", "maximize"}]


@pytest.mark.parametrize("adapter", ["dygraph", "static", "to-static", "torch", "torch-export"])
@pytest.mark.parametrize("layout", ["channels_last", "strided"])
def test_each_layout_passes(adapter, layout):
    result = judge(case_from(f"{MODEL}layout: {layout}\ntrain: {{steps: 2, optimizer: adam}}"), load_adapter(adapter))
    assert (result.status, result.findings) == ("pass", [])


@pytest.mark.parametrize(
    ("layout", "of_input", "of_weight"),
    [("channels_last", (60, 1, 12, 3), (12, 1, 6, 3)), ("strided", (120, 40, 8, 2), (12, 4, 2, 1))],
)
def test_kernels_get_the_layout(layout, of_input, of_weight):
    seen = set()
    plant = plants.forward("conv", lambda conv, x: seen.add((x.stride(), conv.weight.stride())) or conv.forward(x))
    judge(case_from(f"{MODEL}layout: {layout}"), Planted(plant, None, 0, 0))
    assert seen == {(of_input, of_weight)}
    values = np.arange(120, dtype=np.int8).reshape(2, 3, 5, 4)
    assert laid_out(values, layout).strides == of_input
    assert np.array_equal(laid_out(values, layout), values)


def test_a_flat_case_keeps_the_ways_of_running():
    optimizer = "{type: sgd, maximize: true, loss_scale: true, groups: [{params: [conv.bias], maximize: false}]}"
    document = Flat(case_from(f"{MODEL}layout: strided\ntrain: {{steps: 1, optimizer: {optimizer}}}")).document()
    assert document["layout"] == "strided"
    assert document["train"]["optimizer"] == {
        "type": "sgd",
        "maximize": True,
        "loss_scale": True,
        "groups": [{"params": ["conv.bias"], "maximize": False}],
    }
