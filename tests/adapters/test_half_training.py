"""Half precision, autocast, loss scaling and inference through the adapters' loaders, ranks and files."""

import contextlib

import pytest
import torch

from harness.adapter.driver import Driver
from harness.adapter.registry import load_adapter
from harness.verdict import judge
from support.cases import case_from

MODEL = """
inputs: {ids: {shape: [8], dtype: int64, high: 5}, x: {shape: [8, 6]}, label: {shape: [8], dtype: int64, high: 4}}
model:
  - {op: embedding, name: table, num_embeddings: 5, embedding_dim: 6}
  - {op: linear, name: fc, inputs: [x], out_features: 6}
  - {op: batch_norm, name: norm}
  - {op: add, inputs: [norm, table]}
  - {op: linear, name: head, out_features: 4}
  - {op: cross_entropy, inputs: [head, label]}
"""
FILES = """
train: {optimizer: {type: sgd, lr: 0.1, momentum: 0.9}}
phases:
  - {name: first, steps: 2, loader: {samples: 16}, save: {as: checkpoint}}
  - {name: second, steps: 1, load: {from: first}, save: {as: model, output: head}}
  - {name: third, steps: 1, load: {from: second}}
"""
SCALED = """
autocast: float16
train:
  accumulate: 2
  optimizer:
    type: adam
    lr: 0.01
    clip: {type: norm, max_norm: 0.5}
    schedule: {type: exponential, gamma: 0.5}
    loss_scale: {init_scale: 1e9, backoff_factor: 1e-6, growth_factor: 1.5, growth_interval: 2}
phases:
  - {name: first, steps: 4, save: {as: checkpoint}}
  - {name: second, steps: 4, load: {from: first}}
"""
OWN = ["dygraph", "static", "to-static"]


def assert_passes(text, adapter):
    result = judge(case_from(text), load_adapter(adapter))
    assert (result.status, result.reason, result.findings) == ("pass", None, [])


@pytest.mark.parametrize("adapter", [*OWN, "torch", pytest.param("torch-export", marks=pytest.mark.nightly)])
@pytest.mark.parametrize("precision", ["dtype: bfloat16", "autocast: float16"])
@pytest.mark.nightly
def test_loaders_checkpoints_and_saved_models(adapter, precision):
    assert_passes(MODEL + FILES + precision, adapter)


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step", "ignore::RuntimeWarning")
@pytest.mark.parametrize("adapter", [*OWN, "torch"])
def test_an_overflow_skips_the_update_and_a_checkpoint_keeps_the_scale(adapter):
    assert_passes(MODEL + SCALED, adapter)
    with contextlib.closing(Driver(case_from(MODEL + SCALED), load_adapter(adapter), "cpu").steps(True)) as steps:
        updates = [step for step in steps if step.step.updates]
    assert [step.record.loss_scale for step in updates] == pytest.approx([1000, 1000, 1500, 1500])
    assert [(step.after["fc.weight"] != step.before["fc.weight"]).any() for step in updates] == [False, *[True] * 3]


@pytest.mark.parametrize("adapter", ["static", pytest.param("torch", marks=pytest.mark.nightly)])
@pytest.mark.parametrize(("precision", "scale"), [("dtype: bfloat16", "false"), ("autocast: float16", "true")])
def test_several_places(adapter, precision, scale):
    train = f"{{steps: 3, places: 2, loader: {{samples: 48}}, optimizer: {{type: sgd, lr: 0.1, loss_scale: {scale}}}}}"
    assert_passes(f"{MODEL}{precision}\ntrain: {train}", adapter)


@pytest.mark.parametrize("adapter", [*OWN, "torch-export"])
def test_inference_under_autocast(adapter):
    assert_passes(MODEL + "autocast: bfloat16\ninference: true", adapter)


@pytest.mark.nightly
@pytest.mark.parametrize(
    "keys",
    [
        "dtype: bfloat16\ntrain: {steps: 2, optimizer: sgd}",
        "autocast: float16\ntrain: {steps: 2, optimizer: {type: sgd, loss_scale: {init_scale: 1024}}}",
        "autocast: bfloat16\ninference: true\nlayout: strided",
    ],
)
def test_inductor_rounds_between_nodes_when_it_is_recorded(keys):
    assert_passes(MODEL + keys, "torch-compile")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "dtype: bfloat16\ninputs: {x: {shape: [1, 1, 2, 2, 2]}}\nmodel: [{op: avg_pool3d, kernel_size: 2}]",
            "no bfloat16 kernel avg_pool3d",
        ),
        ("autocast: bfloat16\ninputs: {x: {shape: [2, 3, 4]}}\nmodel: [{op: gru, hidden_size: 2}]", "no rule for GRU"),
        (MODEL + "dtype: float16\ntrain: {steps: 1, optimizer: {type: sgd, loss_scale: true}}", "does not unscale"),
    ],
)
def test_what_pytorch_lacks_is_unsupported_by_name(text, reason):
    result = judge(case_from(text), load_adapter("torch"))
    assert result.status == "unsupported"
    assert reason in result.reason


def test_a_kernel_asked_for_in_a_dtype_that_the_case_lacks_is_an_error(monkeypatch):
    monkeypatch.setattr(
        torch.nn.Linear, "forward", lambda _, x: torch.nn.functional.avg_pool3d(x[None, None].half(), 1)
    )
    assert judge(case_from(MODEL + "dtype: bfloat16"), load_adapter("torch")).status == "error"


def test_the_memory_of_mixed_operands_is_estimated():
    text = """
    autocast: bfloat16
    inputs: {x: {shape: [2, 4]}}
    model: [{op: linear, name: fc, out_features: 4}, {op: cosine_similarity, inputs: [fc, x]}]
    """
    assert_passes(text, "static")
