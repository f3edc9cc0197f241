"""Faults in the project's own executor, so that these run with no framework installed."""

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.verdict import judge
from support.cases import adapter_running, case_from, node

NET = """
inputs:
  x: {shape: [8, 6], requires_grad: true}
  label: {shape: [8], dtype: int64, high: 3}
model:
  - {op: linear, name: fc1, out_features: 10}
  - {op: batch_norm, name: bn}
  - {op: leaky_relu, name: act}
  - {op: linear, name: fc2, out_features: 3}
  - {op: cross_entropy, name: loss, inputs: [fc2, label]}
train:
  steps: 4
  optimizer: {type: adam, lr: 0.01}
"""


def places(result):
    return [(finding.step, finding.node, finding.phase) for finding in result.findings]


def changed(name, **arguments):
    return lambda document: node(document, name).update(arguments)


def test_a_correct_run_passes_and_says_how_close_it_came():
    result = judge(case_from(NET), load_adapter("static"), nudge=True)
    assert (result.status, result.reason, result.findings) == ("pass", None, [])
    assert len(result.losses) == 4
    assert 0 < result.worst_ratio < 1
    assert set(result.heat) == {"forward", "backward", "state", "update"}
    assert 0 < result.nudge_drift.parameters < 0.1


def test_a_wrong_forward_reads_as_a_sentence_and_is_one_finding():
    result = judge(case_from(NET), adapter_running(changed("bn", eps=1e-4)))
    (finding,) = result.findings
    assert (result.status, finding.step, finding.node, finding.phase, finding.steps) == ("fail", 0, "bn", "forward", 4)
    assert finding.cause == "behaves as eps = 1e-4; the case says 1e-5"
    worst = finding.worst[0]
    assert finding.message.startswith(f"At step 0, in the forward pass of bn (batch_norm): bn at {worst.index} is ")
    assert f"expected {worst.expected:.7g} (allowance {worst.allowance:.2g}" in finding.message


def test_a_wrong_gradient_is_found_at_the_node_that_made_it():
    def spoil(step, record):
        if step.index >= 2:
            record.places[0].gradients["x"] = record.places[0].gradients["x"] * np.float32(1.001)

    result = judge(case_from(NET), adapter_running(spoil=spoil))
    assert places(result) == [(2, "fc1", "backward")]
    assert result.findings[0].cause == "the result is scaled by 1.001"


def test_a_wrong_update_is_not_taken_for_a_forward_error():
    result = judge(case_from(NET), adapter_running(lambda document: document["train"]["optimizer"].update(eps=1e-3)))
    assert places(result) == [(0, "fc1", "update")]
    assert result.findings[0].cause == "behaves as eps = 0.001; the case says 1e-8"


def test_independent_faults_are_separate_findings_even_in_one_node():
    def edit(document):
        node(document, "bn").update(eps=1e-3, momentum=0.2)
        node(document, "act").update(negative_slope=0.2)

    result = judge(case_from(NET), adapter_running(edit))
    assert [finding.variant for finding in result.findings] == [
        "argument:eps",
        "argument:negative_slope",
        "argument:momentum",
    ]


@pytest.mark.parametrize(
    ("spoiled", "said"),
    [
        (lambda grad: None, "is missing"),
        (lambda grad: grad[:4], "has the shape [4, 6], expected [8, 6]"),
        (lambda grad: grad.astype(np.float16), "is float16"),
        (lambda grad: np.where(grad == grad.max(), np.nan, grad).astype(grad.dtype), "is nan"),
        (lambda grad: np.where(grad == grad.max(), np.inf, grad).astype(grad.dtype), "is inf"),
    ],
)
def test_presence_shape_dtype_and_finiteness_are_judged(spoiled, said):
    def spoil(step, record):
        record.places[0].gradients["x"] = spoiled(record.places[0].gradients["x"])

    result = judge(case_from(NET), adapter_running(spoil=spoil))
    assert places(result)[0] == (0, "fc1", "backward")
    assert said in result.findings[0].message


def with_input_gradient(model, values, gradient):
    def spoil(step, record):
        record.places[0].gradients["x"] = np.array(gradient, record.places[0].values["x"].dtype)

    case = case_from(f"inputs: {{x: {{values: {values}, requires_grad: true}}}}\nmodel: [{model}, sum]")
    return judge(case, adapter_running(spoil=spoil))


@pytest.mark.parametrize(
    ("model", "values", "gradient", "status"),
    [
        ("relu", [0, 2], [1, 1], "pass"),
        ("relu", [0, 2], [0.5, 1], "pass"),
        ("relu", [0, 2], [-1, 1], "fail"),
        ("relu", [-1e-30, 2], [1, 1], "fail"),
        ("{op: max_pool1d, kernel_size: 3}", [[[5, 5, 1]]], [[[0, 1, 0]]], "pass"),
        ("{op: max_pool1d, kernel_size: 3}", [[[5, 5, 1]]], [[[0.25, 0.75, 0]]], "pass"),
        ("{op: max_pool1d, kernel_size: 3}", [[[5, 5, 1]]], [[[1, 1, 0]]], "fail"),
        ("{op: max_pool1d, kernel_size: 3}", [[[5, 5, 1]]], [[[0.5, 0, 0.5]]], "fail"),
    ],
)
def test_any_valid_subgradient_passes_with_a_note(model, values, gradient, status):
    result = with_input_gradient(model, values, gradient)
    assert result.status == status
    assert any("another valid" in note for note in result.notes) == (status == "pass")


def test_the_rounding_of_a_textbook_formula_passes():
    def spoil(step, record):
        trace = record.places[0]
        trace.values["y"] = np.exp(trace.values["x"]) - 1

    case = case_from("inputs: {x: {shape: [200], uniform: [-0.002, -0.001]}}\nmodel: [{op: elu, name: y}]")
    assert judge(case, adapter_running(spoil=spoil)).status == "pass"


LONG_SUM = "inputs: {x: {shape: [2, 20000], values: 0.1}}\nmodel: [{op: sum, name: y, dim: 1}]\n"


def summing(factor):
    def spoil(step, record):
        trace = record.places[0]
        trace.values["y"] = np.cumsum(trace.values["x"], axis=1)[:, -1] * trace.values["x"].dtype.type(factor)

    return adapter_running(spoil=spoil)


def test_a_naive_sum_of_equal_terms_is_shown_to_be_rounding():
    result = judge(case_from(LONG_SUM), summing(1))
    assert result.status == "pass"
    assert set(result.counts["forward"].not_judged) == {"sum_order"}


def test_the_float64_rerun_finds_a_fault_smaller_than_that_rounding():
    (finding,) = judge(case_from(LONG_SUM), summing(1 + 2e-5)).findings
    assert finding.cause == "the result is scaled by 1.00002"
    assert "rerun in float64" in finding.message


def test_a_loosened_tensor_passes_and_shows_its_reason():
    def spoil(step, record):
        record.places[0].gradients["x"] = record.places[0].gradients["x"] * np.float32(1.0001)

    assert judge(case_from(NET), adapter_running(spoil=spoil)).status == "fail"
    result = judge(
        case_from(NET + "loosen: {x.grad: {factor: 1000, reason: a fused kernel}}"), adapter_running(spoil=spoil)
    )
    assert result.status == "pass"
    assert "a fused kernel" in result.model_dump_json()


def test_a_fault_that_recording_hides_is_found_in_the_plain_run():
    wrong = adapter_running(changed("act", negative_slope=0.3), when=lambda job: not job.recorded)
    (finding,) = judge(case_from(NET), wrong).findings
    assert (finding.check, finding.node, finding.variant) == ("plain", "act", "argument:negative_slope")


def test_a_stretch_with_nothing_shown_inside_is_still_judged():
    def hide(step, record):
        trace = record.places[0]
        trace.values = {"loss": trace.values["loss"]}
        trace.gradients = {"x": trace.gradients["x"]}

    assert judge(case_from(NET), adapter_running(spoil=hide)).status == "pass"
    (finding,) = judge(case_from(NET), adapter_running(changed("bn", eps=1e-2), hide)).findings
    assert (finding.node, finding.variant) == ("bn", "argument:eps")


def test_static_must_equal_dygraph_in_the_last_bit():
    def spoil(step, record):
        gradients = record.places[0].gradients
        gradients["x"] = np.nextafter(gradients["x"], np.inf) if step.index == 1 else gradients["x"]

    (finding,) = judge(case_from(NET), adapter_running(spoil=spoil, base="static")).findings
    assert (finding.check, finding.step, finding.tensor) == ("twin", 1, "x.grad")


def test_an_adapter_that_reports_no_gradient_does_not_pass():
    result = judge(case_from(NET), adapter_running(spoil=lambda step, record: record.gradients.clear()))
    assert result.status == "error"
    assert "Record.gradients lacks" in result.reason


def test_an_exception_is_an_error_at_its_step():
    def spoil(step, record):
        if step.index == 2:
            raise RuntimeError("out of cheese")

    result = judge(case_from(NET), adapter_running(spoil=spoil))
    assert (result.status, result.findings[0].step, len(result.losses)) == ("error", 2, 2)
    assert "RuntimeError: out of cheese" in result.reason


ON_PAPER = """
inputs: {x: {values: [[1, 2]]}}
model: [{op: linear, name: fc, out_features: 1, init: {weight: [[3, 4]], bias: 0}}, {op: sum, name: loss}]
train: {steps: 1, optimizer: {type: sgd, lr: 0.1}}
"""


def test_a_wrong_expectation_fails_and_is_blamed_on_the_case():
    (finding,) = judge(case_from(ON_PAPER + "expect: {fc.weight: [[2.9, 3.9]]}"), load_adapter("dygraph")).findings
    assert (finding.check, finding.node, finding.phase) == ("expect", "fc", "update")
    assert "check `expect`" in finding.message


def test_a_miss_that_the_audit_explains_is_no_second_finding():
    wrong = adapter_running(lambda document: document["train"]["optimizer"].update(lr=0.2))
    result = judge(case_from(ON_PAPER + "expect: {fc.weight: [[2.9, 3.8]]}"), wrong)
    assert [finding.check for finding in result.findings] == ["audit"]
    assert result.notes == ["the finding at fc is also why `expect` is missed for fc.weight"]


@pytest.mark.parametrize(("tolerance", "passed"), [("", False), (", atol: 0.25", True), (", atol: 0.15", False)])
def test_a_comparison_holds_its_stated_tolerance(tolerance, passed):
    phases = "phases: [{name: one}, {name: two, steps: 2}]\n"
    compare = f"compare: [{{phase: one, against: {{phase: two}}, tensors: [parameters]{tolerance}}}]"
    result = judge(case_from(ON_PAPER + phases + compare), load_adapter("dygraph"))
    (comparison,) = result.comparisons
    assert (comparison.passed, result.status == "pass") == (passed, passed)
    assert comparison.largest_difference == pytest.approx(0.2, rel=1e-5)


def test_a_phase_without_an_optimizer_accumulates_nothing():
    phases = "  accumulate: 2\nphases: [{name: fit}, {name: look, optimizer: null}]"
    assert judge(case_from(NET + phases), load_adapter("dygraph")).status == "pass"
