"""Half precision and autocast: what is right passes, and what is wrong in half precision alone is named."""

import pytest
import torch
from torch.nn import functional

from harness.adapter.registry import load_adapter
from harness.known.record import KnownDifferences
from harness.referee.half_causes import KEPT_SUM
from harness.support.documents import DocumentError
from harness.verdict import judge
from parity_adapters.torch.planted import plants
from parity_adapters.torch.planted.bench import Planted
from parity_adapters.torch.planted.halves import forward_kernel, product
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


def on_torch(text):
    case, adapter = case_from(text), load_adapter("torch")
    return KnownDifferences.load().classify(judge(case, adapter), case, adapter)


def rounded_away_from_zero(y):
    return ((y.view(torch.int32) + 0xFFFF) & -0x10000).view(torch.float32)


def rounded_up(y):
    return torch.where(y > 0, rounded_away_from_zero(y), (y.view(torch.int32) & -0x10000).view(torch.float32))


def three_elements_off(y):
    y[3, 5:8] *= 1.02
    return y


@pytest.mark.parametrize("spoil", [rounded_away_from_zero, rounded_up, three_elements_off])
def test_a_wide_cause_is_not_given_to_a_small_fault_that_it_does_not_explain(spoil):
    plant = forward_kernel("fc", lambda fc, x: spoil(product(fc, x)))
    assert found(MODEL + "dtype: bfloat16", plant) == [("fc", "forward", None)]


def test_one_value_that_repeats_does_not_show_truncation():
    text = """
    dtype: bfloat16
    inputs: {x: {values: [[1, 0.00390625], [1, 0.00390625]]}}
    model: [{op: linear, name: fc, out_features: 8, init: {weight: 1, bias: 0.251953125}}]
    """
    plant = forward_kernel("fc", lambda fc, x: (x @ fc.weight.float().T).bfloat16() + fc.bias)
    assert found(text, plant) == [("fc", "forward", "it is rounded twice")]


LONG_SUM = """
dtype: bfloat16
inputs: {x: {shape: [500, 32]}, weights: {shape: [500, 32], offset: %s}}
model: [{op: layer_norm, name: norm, frozen: weight}, {op: mul, inputs: [norm, weights]}, sum]
"""


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize("factor", [1, 0.5, 8])
def test_a_sum_kept_in_half_precision_does_not_hide_a_gross_fault_of_the_same_kernel(mean, factor):
    plant = plants.weight_gradient("norm.bias", lambda grad, _: grad * (1 if grad.dtype == torch.float64 else factor))
    assert (found(LONG_SUM % mean, plant) == [("norm", "backward", KEPT_SUM.text)]) == (factor == 1)


def test_a_sum_kept_in_half_precision_does_not_hide_a_slight_difference_in_the_maths():
    plant = plants.weight_gradient("norm.bias", lambda grad, _: grad * 1.001)
    assert {cause for *_, cause in found(LONG_SUM % 0, plant)} == {KEPT_SUM.text, "the result is scaled by 1.001"}


def test_adam_in_pure_float16_is_a_known_difference():
    result = on_torch(TRAINED + "dtype: float16\ntrain: {steps: 2, optimizer: adam}")
    assert (result.status, result.findings[0].cause) == ("known", "an intermediate value underflows")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_an_update_that_leaves_the_numbers_is_found(dtype, value):
    def spoiled(bench):
        bench.after_step.append(lambda: bench.tensor("head.weight").data[0, :1].fill_(value))

    text = TRAINED + f"dtype: {dtype}\ntrain: {{steps: 1, optimizer: sgd}}"
    assert [each[:2] for each in found(text, spoiled)] == [("head", "update")]


def test_a_gradient_of_zero_over_a_vanished_eps_is_named_as_an_underflow():
    result = on_torch("""
    dtype: float16
    inputs: {x: {values: [[0, 1]]}}
    model: [{op: linear, out_features: 1}, sum]
    train: {steps: 1, optimizer: rmsprop}
    """)
    assert (result.status, result.findings[0].variant) == ("known", "underflow")


def test_lost_updates_hide_no_fault_in_a_weight_that_moves():
    def one_moved(bench):
        bench.after_step.append(lambda: bench.tensor("head.weight").data[0, :1].mul_(1.05))

    text = TRAINED + "dtype: bfloat16\ntrain: {steps: 1, optimizer: {type: sgd, lr: 1e-4}}"
    assert [each[:2] for each in found(text, one_moved)] == [("head", "update")]


@pytest.mark.parametrize(
    "text",
    [
        "{dtype: bfloat16, inputs: {x: {shape: [445], scale: 0, requires_grad: true}}, model: [amin]}",
        "{dtype: float16, inputs: {x: {shape: [999, 6], uniform: [0.5, 1.5]}}, model: [{op: prod, dim: 1}]}",
        """
        autocast: bfloat16
        inputs: {x: {shape: [8, 4]}, y: {shape: [8, 2], uniform: [0, 1]}}
        model:
          - {op: linear, name: fc, out_features: 2}
          - {op: cosine_similarity, inputs: [fc, y]}
          - {op: binary_cross_entropy_with_logits, inputs: [fc, y], pos_weight: [0.7, 1.1]}
        """,
        """
        autocast: bfloat16
        inputs: {x: {shape: [8, 4]}, shift: {shape: [], requires_grad: true}}
        model: [{op: linear, name: fc, out_features: 2}, {op: add, inputs: [fc, shift]}]
        """,
    ],
    ids=["count_of_ties", "product", "mixed_operands", "float32_scalar"],
)
def test_a_right_kernel_that_rounds_inside_passes(text):
    assert on_torch(text).status == "pass"


def test_a_square_that_overflows_in_float16_is_named():
    def careless(norm, x):
        return x * torch.rsqrt(x.half().square().mean(-1, keepdim=True) + 1e-6) * norm.weight

    text = "dtype: float16\ninputs: {x: {shape: [4, 32], scale: 400}}\nmodel: [{op: rms_norm, name: norm, eps: 1e-6}]"
    assert found(text, forward_kernel("norm", careless)) == [("norm", "forward", "an intermediate value overflows")]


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


def test_a_float16_step_that_an_overflow_zeroes_is_not_taken_for_a_lost_one():
    text = """
    seed: 53518
    dtype: float16
    inputs: {x0: {shape: [4, 8, 1], offset: 100}, x1: {shape: [4, 8, 3]}}
    model: [{op: linear, name: n0, out_features: 3}, {op: mse_loss, inputs: [n0, x1]}]
    train: {steps: 1, optimizer: {type: adamw, weight_decay: 0.0, betas: [0.8, 0.95]}}
    """
    assert [each.variant for each in judge(case_from(text), load_adapter("torch")).findings] == ["overflow"]


@pytest.mark.parametrize(
    ("adapter", "text"),
    [
        (
            "paddle",
            """
            dtype: float16
            inputs: {x: {shape: [1, 1, 8, 9], requires_grad: true}}
            model: [{op: avg_pool2d, kernel_size: [2, 3]}]
            """,
        ),
        (
            "torch",
            """
            dtype: bfloat16
            inputs: {x: {shape: [525, 3, 5], scale: 0, offset: 1}, y: {shape: [1, 3, 5], requires_grad: true}}
            model: [{op: cosine_similarity, inputs: [x, y], dim: 0}]
            """,
        ),
        (
            "torch",
            """
            dtype: bfloat16
            inputs:
              q: {shape: [1, 1949, 1], scale: 0, offset: 1}
              k: {values: [[[-0.9141, 0.08887], [-0.3867, -0.1035], [0.4141, 0.4414], [0.5938, -0.7695]]]}
            model:
              - op: multi_head_attention
                inputs: [q, k]
                num_heads: 1
                init:
                  q_proj_weight: [[-0.252]]
                  k_proj_weight: [[-0.1982, 0.2119]]
                  v_proj_weight: [[0.4062, 0.4551]]
                  in_proj_bias: [-0.7852, -0.4238, 0.7891]
                  out_proj.weight: [[0.6406]]
                  out_proj.bias: [-0.8945]
              - sum
            """,
        ),
    ],
    ids=["a_share_in_float16", "equal_terms_round_alike", "equal_queries_round_alike"],
)
def test_valid_half_precision_formulas_pass(adapter, text):
    assert judge(case_from(text), load_adapter(adapter)).findings == []


@pytest.mark.parametrize(
    ("adapter", "variant", "text"),
    [
        (
            "paddle",
            "divisor_rescales_average",
            """
            dtype: float16
            inputs: {x: {shape: [1, 6, 2, 3], requires_grad: true}}
            model:
              - {op: avg_pool2d, kernel_size: [1, 3], padding: [0, 1], count_include_pad: false, divisor_override: 3}
            """,
        ),
        (
            "torch",
            "sum_in_half",
            """
            dtype: bfloat16
            inputs: {ids: {shape: [3000], dtype: int64, high: 2}, y: {shape: [3000, 2], offset: 1}}
            model:
              - {op: embedding, name: table, inputs: [ids], num_embeddings: 2, embedding_dim: 2, sparse: true}
              - {op: mse_loss, inputs: [table, y]}
            train: {steps: 1, optimizer: adagrad}
            """,
        ),
    ],
    ids=["rescaled_after_rounding", "sparse_rows_in_any_order"],
)
def test_a_difference_keeps_its_name_in_half_precision(adapter, variant, text):
    assert [each.variant for each in judge(case_from(text), load_adapter(adapter)).findings] == [variant]


def test_a_lone_sum_that_overshoots_is_not_called_a_factor():
    text = """
    dtype: float16
    inputs: {x: {shape: [2991, 1, 1, 3, 3], scale: 0, offset: 1}}
    model: [{op: conv3d, out_channels: 1, kernel_size: 1, bias: false}, sum]
    """
    findings = judge(case_from(text), load_adapter("torch")).findings
    assert {each.variant for each in findings} <= {None, "sum_in_half"}
