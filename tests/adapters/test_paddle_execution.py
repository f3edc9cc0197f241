"""Other precisions, layouts and optimizer forms on Paddle: each runs, or is unsupported by name."""

from pathlib import Path

import pytest

from harness.adapter.registry import load_adapter
from harness.verdict import judge
from parity_adapters.paddle.settings import import_paddle
from support.cases import case_from

pytest.importorskip("paddle")

LOOKUP = """
inputs: {ids: {shape: [6], dtype: int64, high: 4}}
model: [{op: embedding, num_embeddings: 4, embedding_dim: 3}, sum]
"""
LINEAR = """
inputs: {x: {shape: [2, 3, 2, 4], requires_grad: true}}
model: [{op: linear, out_features: 3}, mean]
"""


@pytest.mark.parametrize("adapter", ["paddle", "paddle-static", "paddle-to-static"])
@pytest.mark.parametrize(
    "text",
    [
        LOOKUP + "dtype: bfloat16",
        LOOKUP + "dtype: float16",
        LINEAR + "train: {steps: 2, optimizer: {type: adam, foreach: true}}",
        LINEAR.replace(", requires_grad: true", "") + "inference: true",
        LINEAR.replace("model: [", "model: [{op: cast, dtype: float64}, "),
    ],
    ids=["bfloat16", "float16", "foreach", "inference", "cast"],
)
def test_what_paddle_has_passes(adapter, text):
    result = judge(case_from(text), load_adapter(adapter))
    if adapter == "paddle-to-static" and text.startswith(LOOKUP):
        assert result.status == "unsupported" and "kernel add" in result.reason
    else:
        assert result.status == "pass", result.reason


@pytest.mark.parametrize("adapter", ["paddle", "paddle-static", "paddle-to-static"])
@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("dtype: bfloat16", "no bfloat16 kernel"),
        ("autocast: bfloat16", "autocast"),
        ("train: {steps: 1, optimizer: {type: sgd, fused: true}}", "fused"),
        ("train: {steps: 1, optimizer: {type: rmsprop, foreach: true}}", "RMSProp has no foreach"),
    ],
)
def test_what_paddle_lacks_is_named(adapter, keys, named):
    result = judge(case_from(LINEAR + keys), load_adapter(adapter))
    assert result.status == "unsupported" and named in result.reason, result.reason


@pytest.mark.parametrize(
    ("keys", "state"),
    [("layout: strided", (False, True)), ("layout: channels_last", (False, True)), ("inference: true", (True, False))],
)
def test_the_layer_meets_the_layout_and_the_gradient_mode(keys, state, monkeypatch):
    paddle, seen = import_paddle(), set()
    forward = paddle.nn.Linear.forward

    def watched(layer, x):
        seen.add((x.is_contiguous(), paddle.is_grad_enabled()))
        return forward(layer, x)

    monkeypatch.setattr(paddle.nn.Linear, "forward", watched)
    result = judge(case_from(LINEAR.replace(", requires_grad: true", "") + keys), load_adapter("paddle"))
    assert (result.status, seen) == ("pass", {state})


def test_a_strided_view_that_paddle_cannot_make_is_unsupported():
    case = case_from("layout: strided\ninputs: {x: {shape: [1, 1, 1, 1, 1, 2]}}\nmodel: [tanh]")
    assert judge(case, load_adapter("paddle")).status == "unsupported"


@pytest.mark.parametrize(("dtype", "op"), [("float16", "layer_norm"), ("bfloat16", "rsqrt")])
def test_a_dtype_that_a_program_refuses_is_unsupported(dtype, op):
    case = case_from(f"dtype: {dtype}\ninputs: {{x: {{shape: [2, 4], offset: 9, requires_grad: true}}}}\nmodel: [{op}]")
    result = judge(case, load_adapter("paddle-static"))
    assert (result.status, result.reason) == ("unsupported", f"Paddle has no {dtype} kernel {op} on cpu")


def test_a_gradient_that_a_program_never_writes_is_missing():
    case = case_from("""
    inputs: {x: {shape: [1, 2, 3], requires_grad: true}}
    model: [{op: instance_norm, affine: true, frozen: [weight]}]
    """)
    assert [each.variant for each in judge(case, load_adapter("paddle-static")).findings] == ["missing_gradient"]


def test_a_threshold_kept_in_float32_does_not_magnify_a_constant_kept_so():
    case = case_from((Path(__file__).parents[2] / "cases/ops/activation_kinks.yaml").read_text())
    assert judge(case, load_adapter("paddle-to-static")).findings == []
