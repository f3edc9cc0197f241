"""Half precision along results that are out of sight: the time steps of a recurrent op, or layers that a run hides."""

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.results import Reason
from harness.verdict import judge
from support.cases import adapter_running, case_from

RIGHT_STRETCHES = {
    "equal_values_round_alike": """
        dtype: bfloat16
        inputs: {x: {shape: [3000, 6], scale: 0, offset: 1}}
        model: [{op: sin, name: hidden}, {op: sum, name: y}]
        """,
    "float64_at_the_end": """
        dtype: float16
        inputs: {x: {shape: [4, 4, 4], offset: 100}}
        model: [{op: square, name: hidden}, {op: cast, name: also_hidden, dtype: float64}, {op: prod, name: y, dim: 1}]
        """,
    "a_buffer_has_its_own_roundings": """
        seed: 3
        dtype: bfloat16
        inputs: {x: {shape: [4, 4, 3]}}
        model:
          - {op: adaptive_avg_pool1d, name: hidden, output_size: 4}
          - {op: batch_norm, name: y, momentum: 0.01, init: {running_mean: 0.117}}
        """,
}


def hiding(factor):
    def hide(step, record):
        trace = record.places[0]
        trace.values = {path: value for path, value in trace.values.items() if "hidden" not in path}

        trace.values["y"] = (trace.values["y"] * factor).astype(trace.values["y"].dtype)

    return adapter_running(spoil=hide, base="torch")


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.25, "fail")])
@pytest.mark.parametrize("name", RIGHT_STRETCHES)
def test_a_hidden_stretch_gets_its_roundings_and_no_more(name, factor, status):
    assert judge(case_from(RIGHT_STRETCHES[name]), hiding(factor)).status == status


def test_a_gradient_that_fades_more_slowly_than_its_bound_passes_and_is_counted():
    case = case_from("""
    seed: 106
    dtype: bfloat16
    inputs: {x: {shape: [8, 30, 3], requires_grad: true}}
    model: [{op: mul, inputs: [x, x]}, {op: rnn, name: r, hidden_size: 16, output: hidden}]
    """)
    result = judge(case, load_adapter("torch"))
    assert result.status == "pass"
    assert result.counts["backward"].not_judged.get(Reason.SUM_ORDER, 0) < 20


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.5, "fail")])
@pytest.mark.nightly
def test_a_fault_of_a_long_recurrence_in_half_precision_alone_is_found(factor, status):
    def spoil(step, record):
        if (gradient := record.gradients["r.weight_ih_l0"]).dtype != np.float64:
            record.gradients["r.weight_ih_l0"] = (gradient * factor).astype(gradient.dtype)

    case = case_from("""
    dtype: bfloat16
    inputs: {x: {shape: [2, 24, 4]}}
    model: [{op: gru, name: r, hidden_size: 8, num_layers: 2, init: {weight_hh_l0: {normal: [0, 0.6]}}}]
    """)
    assert judge(case, adapter_running(spoil=spoil, base="torch")).status == status
