"""Overflow, underflow, infinity and NaN: what valid formulas may do there, and what they may not."""

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.verdict import judge
from support.cases import adapter_running, case_from

pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def variants_when_spoiled(text, change):
    """The causes that are named if the output of the node `y` is changed."""

    def spoil(step, record):
        values = record.places[0].values
        values["y"] = np.asarray(change(values["y"]), values["y"].dtype)

    findings = judge(case_from(text), adapter_running(spoil=spoil, when=lambda job: job.recorded)).findings
    return [finding.variant for finding in findings if finding.phase == "forward"]


@pytest.mark.parametrize("adapter", ["dygraph", "torch"])
@pytest.mark.parametrize(
    "text",
    [
        "inputs: {x: {shape: [7], values: -0.17, requires_grad: true}}\nmodel: [std]",
        "inputs: {x: {shape: [100], values: 2.8e18}, t: {shape: [100]}}\nmodel: [{op: mse_loss, inputs: [x, t]}]",
        "inputs: {x: {values: [2.0e+38, 1.5e+38, -1.0e+38]}}\nmodel: [sum]",
        "inputs: {x: {values: [6.4e+37, 1]}}\nmodel: [hardswish]",
        "inputs: {x: {values: [-.inf]}}\nmodel: [{op: linear, out_features: 1}]\n"
        "train: {steps: 1, optimizer: {type: adam, betas: [0.5, 0.9]}}",
        "inputs: {x: {values: [[[.inf, .inf]]]}, h: {shape: [1, 1, 6]}}\n"
        "model: [{op: rnn, inputs: [x, h], hidden_size: 6, nonlinearity: relu}]",
        "inputs: {x: {shape: [3, 4], scale: 1.0e-22}, t: {shape: [3, 4]}}\n"
        "model: [{op: linear, name: y, out_features: 4}, {op: mse_loss, inputs: [y, t]}]\n"
        "train: {steps: 3, optimizer: {type: rmsprop, centered: true}}",
        "inputs: {x: {shape: [8, 2], scale: 1.0e+13, requires_grad: true}, w: {shape: [8, 2], scale: 1.0e+28}}\n"
        "model: [batch_norm, {op: mul, inputs: [batch_norm_0, w]}]",
        "inputs: {q: {values: [[.inf]]}, k: {values: [[1], [-1]]}, mask: {values: [[false, true]], dtype: bool}}\n"
        "model: [{op: scaled_dot_product_attention, inputs: [q, k, k, mask]}]",
        "inputs: {q: {values: [[1]]}, k: {values: [[.nan], [1]]}, v: {values: [[1], [2]]},\n"
        "  mask: {values: [[false, true]], dtype: bool}}\n"
        "model: [{op: scaled_dot_product_attention, inputs: [q, k, v, mask]}]",
        "inputs: {x: {shape: [2, 2, 3, 1]}}\n"
        "model: [{op: conv_transpose2d, inputs: [x], out_channels: 2, kernel_size: 2, stride: [3, 2],\n"
        "  padding: [1, 0], output_padding: 1, init: {weight: .nan}}]",
        "inputs: {x: {values: [1.3e+16, 1.9e+16, 1], requires_grad: true}}\nmodel: [rms_norm]",
    ],
    ids=[
        "a_slope_left_by_a_rounded_mean",
        "a_sum_that_overflows",
        "a_partial_one",
        "a_product",
        "an_infinite_gradient",
        "a_nan_inside_a_node",
        "a_variance_that_underflows_below_zero",
        "an_overflow_inside_a_gradient",
        "an_infinite_score_under_a_mask",
        "a_nan_under_a_mask",
        "a_nan_weight_beside_padding",
        "a_cube_that_underflows",
    ],
)
def test_the_edges_of_float32_are_no_fault(adapter, text):
    assert judge(case_from(text), load_adapter(adapter)).findings == []


def test_a_fault_among_huge_numbers_is_not_taken_for_an_overflow():
    text = "inputs: {x: {shape: [20], scale: 1.0e+25}}\nmodel: [{op: abs, name: y}]"
    assert variants_when_spoiled(text, lambda y: y * 1.001) == ["factor"]


@pytest.mark.parametrize("infinity", [".inf", "-.inf"])
def test_a_nan_that_is_made_of_an_infinity_is_named(infinity):
    text = f"inputs: {{x: {{values: [{infinity}, 1]}}}}\nmodel: [{{op: tanh, name: y}}]"
    assert variants_when_spoiled(text, lambda y: [np.nan, y[1]]) == ["nan_at_infinity"]


def test_another_op_is_not_named_for_its_nans_alone():
    text = "inputs: {x: {values: [-1, -2, -3]}}\nmodel: [{op: tanh, name: y}]"
    assert variants_when_spoiled(text, lambda y: y * np.nan) == [None]


def test_truth_values_are_not_explained_by_an_op_that_gives_numbers():
    text = """
    inputs: {x: {values: [1.0e-10, 0, -1.0e-10]}, same: {values: [1, 2, 3]}}
    model: [{op: eq, name: y, inputs: [x], other: 0.0}, {op: where, inputs: [y, same, same]}]
    """
    assert variants_when_spoiled(text, np.ones_like) == [None]


@pytest.mark.parametrize(
    ("op", "targets", "losses"),
    [
        ("hinge_embedding_loss", [1, -1, 1, -1], "[-.inf, .inf, .inf, 0]"),
        ("binary_cross_entropy_with_logits", [0, 0.5, 0.5, 1], "[0, .inf, .inf, 0]"),
    ],
)
def test_a_loss_has_its_limit_at_an_infinite_input(op, targets, losses):
    case = case_from(f"""
    inputs: {{x: {{values: [-.inf, -.inf, .inf, .inf]}}, target: {{values: {targets}}}}}
    model: [{{op: {op}, name: y, inputs: [x, target], reduction: none}}]
    expect: {{y: {losses}}}
    """)
    assert judge(case, load_adapter("static")).status == "pass"


def test_pytorch_s_polynomial_for_erf_is_no_fault():
    case = case_from("inputs: {x: {shape: [100000], uniform: [-4, -3]}}\nmodel: [gelu]")
    assert judge(case, load_adapter("torch")).findings == []


def test_numpy_s_polynomial_for_log_is_no_fault():
    case = case_from("inputs: {x: {shape: [2000000], uniform: [0.7, 0.8]}}\nmodel: [log]")
    assert judge(case, load_adapter("dygraph")).findings == []


def test_a_truth_value_that_is_wrong_is_a_finding():
    text = "inputs: {x: {values: [1, 2]}}\nmodel: [{op: gt, name: y, other: 1.5}, {op: where, inputs: [y, x, x]}]"
    assert len(variants_when_spoiled(text, np.logical_not)) == 1


def test_copies_of_one_value_need_not_average_out():
    text = "inputs: {x: {shape: [40], values: 0.7}}\nmodel: [{op: exp, name: y}]"
    due = np.float32(np.exp(np.float64(np.float32(0.7))))
    errors = (abs(due + ulps * np.spacing(due) - np.exp(np.float64(np.float32(0.7)))) for ulps in (1, -1))
    ulps = next(ulps for ulps, error in zip((1, -1), errors, strict=True) if error > 2 * due * 2.0**-24)
    assert variants_when_spoiled(text, lambda y: np.full_like(y, due + ulps * np.spacing(due))) == []


def test_cumprod_s_gradient_may_multiply_out_each_term():
    def spoil(step, record):
        trace = record.places[0]
        terms = trace.gradients["y"] * trace.values["y"]
        trace.gradients["x"] = np.cumsum(terms[:, ::-1], axis=1)[:, ::-1] / trace.values["x"]

    case = case_from(
        "inputs: {x: {shape: [3000, 8], scale: 30, requires_grad: true}}\nmodel: [{op: cumprod, name: y, dim: 1}]"
    )
    assert judge(case, adapter_running(spoil=spoil, when=lambda job: job.recorded)).findings == []
