import multiprocessing

import pytest

from harness.adapter.driver import Driver
from harness.adapter.registry import load_adapter
from harness.verdict import judge
from support.cases import case_from

torch = pytest.importorskip("torch")

NET = """
inputs: {x: {shape: [4, 3]}, coin: {shape: [1]}}
model:
  - {op: linear, name: fc, out_features: 3}
  - {op: batch_norm, name: bn}
  - {op: gt, name: heads, inputs: [coin], other: 0}
  - {op: cond, inputs: [bn], if: heads, then: [tanh]}
  - square
  - mean
train: {steps: 4, optimizer: sgd, PLACES}
"""


def test_export_runs_a_graph_in_place_of_the_layers(monkeypatch):
    calls, real = [], torch.nn.Linear.forward
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: calls.append(type(x)) or real(self, x))
    result = judge(case_from(NET.replace("PLACES", "")), load_adapter("torch-export"))
    assert result.status == "pass", result.reason
    assert calls
    assert torch.Tensor not in calls


def test_two_places_are_two_processes_that_end_with_the_run():
    case = case_from(NET.replace("PLACES", "places: 2"))
    assert judge(case, load_adapter("torch")).status == "pass"
    counts = [len(multiprocessing.active_children()) for _ in Driver(case, load_adapter("torch"), "cpu").steps(True)]
    assert (counts, multiprocessing.active_children()) == ([2] * 4, [])


def test_recording_makes_no_tensor_need_a_gradient(monkeypatch):
    needs, real = [], torch.nn.Linear.forward
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: needs.append(x.requires_grad) or real(self, x))
    judge(case_from(NET.replace("PLACES", "")), load_adapter("torch"))
    assert set(needs) == {False}


def test_without_a_gpu_cuda_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = judge(case_from(NET.replace("PLACES", "")), load_adapter("torch"), "cuda")
    assert (result.status, "no CUDA device" in result.reason) == ("skipped", True)


@pytest.mark.parametrize(("bias", "status"), [("true", "pass"), ("false", "unsupported")])
def test_a_release_without_the_bias_argument_runs_what_it_can(monkeypatch, bias, status):
    class Older(torch.nn.GroupNorm):
        def __init__(self, num_groups, num_channels, eps=1e-5, affine=True):
            super().__init__(num_groups, num_channels, eps, affine)

    monkeypatch.setattr(torch.nn, "GroupNorm", Older)
    case = case_from(f"inputs: {{x: {{shape: [3, 4]}}}}\nmodel: [{{op: group_norm, num_groups: 1, bias: {bias}}}]")
    assert judge(case, load_adapter("torch")).status == status
