"""Half precision and autocast: what is right passes, and what is wrong in half precision alone is named."""

import pytest
import torch
from torch.nn import functional

from harness.adapter.registry import load_adapter
from harness.support.documents import DocumentError
from harness.verdict import judge
from parity_adapters.torch.planted import plants
from parity_adapters.torch.planted.bench import Planted
from support.cases import case_from

MODEL = """
inputs: {x: {shape: [16, 128], requires_grad: true}}
model: [{op: linear, name: fc, out_features: 1024}, {op: gelu, name: act}, {op: layer_norm, name: norm}]
"""
TRAINED = """
inputs: {x: {shape: [16, 32]}, label: {shape: [16], dtype: int64, high: 8}}
model:
  - {op: linear, name: fc, out_features: 32}
  - {op: layer_norm, name: norm}
  - {op: add, inputs: [norm, x]}
  - {op: linear, name: head, out_features: 8}
  - {op: cross_entropy, inputs: [head, label]}
"""


def found(text, plant):
    return [(each.node, each.phase, each.cause) for each in judge(case_from(text), Planted(plant, None, 0, 0)).findings]


def in_half_only(layer, compute):
    """The fault is not there in the float64 rerun. The gradient stays the right kernel's."""

    def stand_in(module, x):
        right = module.forward(x)
        if x.dtype != torch.float64:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                right.data = compute(module, x.float()).to(right.dtype)
        return right

    return plants.forward(layer, stand_in)


def product(fc, x):
    return functional.linear(x, fc.weight.float(), fc.bias.float())


def truncated(y):
    return (y.view(torch.int32) & -65536).view(torch.float32)


def kept_in_half(fc, x):
    total = fc.bias.expand(len(x), -1)
    for column, weights in zip(x.T, fc.weight.T, strict=True):
        total = total + (column[:, None] * weights.float()).to(total.dtype)
    return total


@pytest.mark.parametrize(
    ("layer", "compute", "cause"),
    [
        ("fc", lambda fc, x: product(fc, x) * 1.0001, "the result is scaled by 1.0001"),
        ("fc", lambda fc, x: truncated(product(fc, x)), "the result is truncated, not rounded"),
        ("fc", lambda fc, x: (x @ fc.weight.float().T).bfloat16() + fc.bias, "it is rounded twice"),
        ("fc", kept_in_half, "the sum is kept in half precision"),
        (
            "act",
            lambda _, x: functional.gelu(x, approximate="tanh"),
            "behaves as approximate = tanh; the case says none",
        ),
        (
            "norm",
            lambda norm, x: functional.layer_norm(x, [1024], norm.weight.float(), norm.bias.float(), 1e-4),
            "behaves as eps = 1e-4; the case says 1e-5",
        ),
    ],
)
def test_a_fault_of_the_bfloat16_kernel_alone_is_placed_and_named(layer, compute, cause):
    assert found(MODEL + "dtype: bfloat16", in_half_only(layer, compute)) == [(layer, "forward", cause)]


def test_one_element_that_is_an_ulp_off_has_no_name():
    def one_off(fc, x):
        y = product(fc, x).bfloat16()
        y.view(torch.int16)[3, 5] += 1
        return y

    assert found(MODEL + "dtype: bfloat16", in_half_only("fc", one_off)) == [("fc", "forward", None)]


def test_a_square_that_overflows_in_float16_is_named():
    def careless(norm, x):
        return x * torch.rsqrt(x.half().square().mean(-1, keepdim=True) + 1e-6) * norm.weight

    text = "dtype: float16\ninputs: {x: {shape: [4, 32], scale: 400}}\nmodel: [{op: rms_norm, name: norm, eps: 1e-6}]"
    assert found(text, in_half_only("norm", careless)) == [("norm", "forward", "an intermediate value overflows")]


@pytest.mark.parametrize("precision", ["dtype: bfloat16", "dtype: float16", "autocast: bfloat16", "autocast: float16"])
def test_a_right_training_passes(precision):
    text = f"{TRAINED}{precision}\ntrain: {{steps: 4, accumulate: 2, optimizer: {{type: sgd, lr: 0.1, momentum: 0.9}}}}"
    result = judge(case_from(text), load_adapter("torch"))
    assert (result.status, result.findings) == ("pass", [])


def test_an_op_that_escapes_autocast_is_found():
    def escaping(fc, x):
        with torch.autocast("cpu", enabled=False):
            return fc.forward(x)

    findings = found(TRAINED + "autocast: bfloat16", plants.forward("fc", escaping))
    assert findings[0] == ("fc", "forward", "the dtype is wrong")


def test_master_weights_that_pass_through_bfloat16_lose_their_updates():
    def without_master_weights(bench):
        weight = bench.tensor("head.weight")
        bench.after_step.append(lambda: weight.data.copy_(weight.data.bfloat16()))

    text = TRAINED + "autocast: bfloat16\ntrain: {steps: 3, optimizer: {type: sgd, lr: 0.001}}"
    assert found(text, without_master_weights) == [("head", "update", "the update is lost to rounding")]


def test_updates_that_bfloat16_weights_cannot_hold_are_counted():
    text = TRAINED + "dtype: bfloat16\ntrain: {steps: 1, optimizer: {type: sgd, lr: 1e-4}}"
    result = judge(case_from(text), load_adapter("torch"))
    assert result.status == "pass"
    assert result.counts["update"].not_judged["lost_update"] > 0.9 * result.counts["update"].total


def test_a_difference_in_the_maths_that_a_small_tensor_hides_shows_in_the_rerun():
    text = "dtype: bfloat16\ninputs: {x: {values: [0.5, 1.5]}}\nmodel: [{op: gelu, name: act}]"
    plant = plants.forward("act", lambda _, x: functional.gelu(x, approximate="tanh"))
    (finding,) = judge(case_from(text), Planted(plant, None, 0, 0)).findings
    assert (finding.variant, finding.rerun) == ("argument:approximate", True)


def test_a_long_sum_in_pytorch_s_embedding_gradient_is_found():
    text = """
    dtype: bfloat16
    inputs: {ids: {shape: [3000], dtype: int64, high: 1}}
    model: [{op: embedding, name: table, num_embeddings: 2, embedding_dim: 4}, sum]
    """
    (finding,) = judge(case_from(text), load_adapter("torch")).findings
    assert (finding.variant, finding.worst[0].value, finding.worst[0].expected) == ("sum_in_half", 256, 3000)


def test_a_cast_sets_the_dtype_of_what_follows():
    case = case_from("""
    inputs: {x: {shape: [4, 8], requires_grad: true}}
    model: [{op: cast, dtype: bfloat16}, {op: linear, name: fc, out_features: 8}, {op: add, name: y, inputs: [fc, x]}]
    """)
    assert [case.specs[path].dtype for path in ("fc", "fc.weight", "y")] == ["bfloat16", "bfloat16", "float32"]
    assert judge(case, load_adapter("torch")).status == "pass"


def test_autocast_follows_the_device():
    case = case_from(TRAINED + "autocast: float16")
    assert [case.on(device).specs["norm"].dtype for device in ("cpu", "cuda")] == ["float16", "float32"]


def test_inference_runs_in_eval_mode_without_gradients():
    seen = []
    plant = plants.forward("fc", lambda fc, x: seen.append((fc.training, torch.is_grad_enabled())) or fc.forward(x))
    result = judge(case_from(MODEL + "inference: true"), Planted(plant, None, 0, 0))
    assert (result.status, set(seen)) == ("pass", {(False, False)})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("dtype: float16\nautocast: bfloat16", "autocast is for float32 weights"),
        ("inference: true\ntrain: {steps: 1, optimizer: sgd}", "takes no optimizer"),
        ("inference: true\ntrain: {steps: 2, events: [{step: 1, layers: train}]}", "stays in eval mode"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(DocumentError, match=message):
        case_from(TRAINED + keys)
