"""Faults that are easy to miss, to misplace or to count twice, planted in PyTorch itself."""

import itertools

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.verdict import judge
from support.cases import adapter_running, case_from

torch = pytest.importorskip("torch")
F = torch.nn.functional


def net(optimizer="{type: sgd, lr: 0.01}", act="gelu", steps=6):
    return f"""
    inputs: {{x: {{shape: [8, 6]}}, t: {{shape: [8], dtype: int64, high: 3}}}}
    model:
      - {{op: linear, name: a, out_features: 5}}
      - {{op: {act}, name: r1}}
      - {{op: linear, name: b, out_features: 4}}
      - {{op: {act}, name: r2}}
      - {{op: linear, name: c, out_features: 3}}
      - {{op: cross_entropy, name: loss, inputs: [c, t]}}
    train: {{steps: {steps}, optimizer: {optimizer}}}
    """


@pytest.fixture
def planted(monkeypatch):
    """Judges a case while `wrong(original, ...)` stands in for a function, and gives the one finding."""

    def only_finding(text, owner, name, wrong):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **_: wrong(original, *arguments))
        (finding,) = judge(case_from(text), load_adapter("torch")).findings
        return finding

    return only_finding


def place(finding):
    return finding.step, finding.node, finding.phase


def at_rate(factor):
    """An optimizer step whose rate is off by `factor(updates so far)`."""

    def step(original, optimizer):
        optimizer.made = getattr(optimizer, "made", -1) + 1
        (group,) = optimizer.param_groups
        rate, group["lr"] = group["lr"], group["lr"] * factor(optimizer.made)
        original(optimizer)
        group["lr"] = rate

    return step


@pytest.mark.parametrize("is_active", [lambda call: call >= 6, lambda call: call == 6], ids=["late", "once"])
def test_a_small_fault_on_a_count_of_calls_keeps_its_step(planted, is_active):
    calls = itertools.count()

    def gelu(original, x):
        factors = torch.ones_like(x)
        factors.view(-1)[x.argmax()] += 5e-6 * is_active(next(calls))
        return original(x) * factors

    assert place(planted(net(), F, "gelu", gelu)) == (3, "r1", "forward")


@pytest.mark.parametrize(
    ("rate", "factor", "step", "cause"),
    [
        ("1e-10", lambda made: 2, 0, "behaves as lr = 2e-10; the case says 1e-10"),
        ("1e-6", lambda made: 1.0001 if made >= 3 else 1, 3, "behaves as lr = 1.0001e-6; the case says 1e-6"),
    ],
)
def test_an_update_too_small_for_float32_is_judged_in_float64(planted, rate, factor, step, cause):
    finding = planted(net(f"{{type: sgd, lr: {rate}}}"), torch.optim.SGD, "step", at_rate(factor))
    assert (place(finding), finding.cause) == ((step, "a", "update"), cause)


def test_a_number_that_changes_at_every_step_is_one_finding(planted):
    finding = planted(net("adam", steps=8), torch.optim.Adam, "step", at_rate(lambda made: 1.01 + made / 100))
    assert (finding.steps, finding.variant) == (8, "argument:lr")


@pytest.mark.nightly
def test_a_number_that_fits_the_first_step_only_is_no_cause(planted):
    finding = planted(net("adam"), torch.optim.Adam, "step", lambda step, optimizer: (step(optimizer), step(optimizer)))
    assert (place(finding), finding.steps, finding.cause) == ((0, "a", "update"), 6, None)


def test_a_skipped_update_is_one_finding(planted):
    calls = itertools.count()
    finding = planted(net("adam"), torch.optim.Adam, "step", lambda step, it: next(calls) == 2 or step(it))
    assert (place(finding), finding.steps, finding.variant) == ((2, "a", "update"), 1, "no_update")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda loss, x, t: loss(x * 1.01, t), None),
        (lambda loss, x, t: loss(x, t) * 8 / 7, "the result is scaled by 1.142857"),
        (lambda loss, x, t: loss(x, t)[None], "the result has the right values in another shape"),
    ],
)
def test_a_scalar_loss_gets_the_cause_that_its_gradient_bears_out(planted, wrong, cause):
    finding = planted(net(steps=3), F, "cross_entropy", wrong)
    assert (place(finding), finding.cause) == ((0, "loss", "forward"), cause)


def test_one_function_with_a_nameless_fault_is_one_finding(planted):
    finding = planted(net(steps=2), F, "gelu", lambda gelu, x: gelu(x) + 1e-3 * x * x)
    assert (place(finding), finding.other_nodes) == ((0, "r1", "forward"), ["r2"])


@pytest.mark.parametrize(
    ("name", "wrong", "node"),
    [
        ("linear", lambda linear, x, weight, bias: linear(x, weight), "a"),
        ("batch_norm", lambda norm, *given: norm(*given[:4], None, *given[5:]), "r1"),
    ],
)
def test_the_missing_gradient_of_an_ignored_bias_is_no_second_finding(planted, name, wrong, node):
    assert place(planted(net(act="batch_norm", steps=2), F, name, wrong)) == (0, node, "forward")


def test_a_wrong_dtype_is_blamed_on_the_first_node_only(planted):
    text = "inputs: {x: {shape: [4], requires_grad: true}}\nmodel: [gelu, tanh, sigmoid, sum]"
    finding = planted(text, F, "gelu", lambda gelu, x: gelu(x).half())
    assert (finding.node, finding.variant) == ("gelu_0", "dtype")


def test_an_infinite_input_hides_no_fault_beside_it(planted):
    finding = planted(
        "inputs: {x: {values: [1, 2, .inf, -1]}}\nmodel: [gelu]", F, "gelu", lambda gelu, x: gelu(x) * 1.1
    )
    assert place(finding) == (0, "gelu_0", "forward")


DIVERGING_CNN = """
inputs: {x: {shape: [2, 1, 4, 4]}}
model: [{op: conv2d, out_channels: 2, kernel_size: 1}, relu, {op: max_pool2d, kernel_size: 2}, batch_norm, flatten,
        {op: linear, out_features: 2}, square, square, mean]
train: {steps: 5, optimizer: {type: sgd, lr: 1e8}}
"""


@pytest.mark.parametrize("text", [net("{type: adam, lr: 1e20}", "relu"), DIVERGING_CNN], ids=["relu", "max_pool"])
def test_a_training_that_diverges_is_no_fault(text):
    result = judge(case_from(text), load_adapter("torch"))
    assert np.isnan(result.losses[-1])
    assert result.status == "pass"
    assert any("is not judged" in note for note in result.notes)


LONG_GRU = """
inputs: {x: {shape: [1, 60, 4]}}
model: [{op: gru, name: rnn, hidden_size: 16, init: {weight_hh_l0: {normal: [0, 0.6]}}}]
"""


@pytest.mark.parametrize(("factor", "causes"), [(1, []), (1.0001, ["the result is scaled by 1.0001"])])
@pytest.mark.nightly
def test_a_bound_that_explodes_along_a_recurrence_hides_no_fault(factor, causes):
    def spoil(step, record):
        record.gradients["rnn.weight_hh_l0"] = record.gradients["rnn.weight_hh_l0"] * factor

    result = judge(case_from(LONG_GRU), adapter_running(spoil=spoil, base="torch"))
    assert [finding.cause for finding in result.findings] == causes


@pytest.mark.parametrize("adapter", ["static", "torch"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("spoiled", [-1, 0], ids=["nan", "minus_infinity"])
def test_interpolation_may_spread_a_nan_to_its_neighbours_but_no_further(adapter, spoiled):
    case = case_from(f"""
    inputs: {{x: {{values: [[[1, 1, {spoiled}, 1, 1, 1]]], requires_grad: true}}}}
    model: [log, {{op: interpolate, name: y, mode: linear, size: 11, align_corners: true}}]
    """)
    seen = []
    watched = adapter_running(spoil=lambda step, record: seen.append(record.places[0].values["y"]), base=adapter)
    assert judge(case, watched).status == "pass"
    assert {3, 4, 5} <= set(np.flatnonzero(~np.isfinite(seen[0]))) <= {2, 3, 4, 5, 6}


def test_a_nan_that_is_swallowed_is_named_and_hides_no_fault_beside_it(planted):
    text = "inputs: {x: {values: [2, -1, 3, 4]}}\nmodel: [log, gelu]"
    assert planted(text, F, "gelu", lambda gelu, x: gelu(x.nan_to_num())).variant == "nan_dropped"
    assert planted(text, F, "gelu", lambda gelu, x: gelu(x.nan_to_num()) + x.nan_to_num() ** 2).variant is None


TIED = """
inputs: {x: {values: [[1, 3, 3, 0], [2, 2, 2, 2]], requires_grad: true}}
model: [tanh, {op: max, dim: 1}, sum]
"""


@pytest.mark.parametrize(
    ("gradient", "status"),
    [(lambda grad: np.roll(grad, 1, axis=1), "pass"), (lambda grad: grad * 10, "fail")],
    ids=["another_tie_wins", "scaled"],
)
def test_a_run_without_recording_may_break_a_tie_in_another_way(gradient, status):
    def spoil(step, record):
        record.places[0].gradients["x"] = gradient(record.places[0].gradients["x"])

    result = judge(case_from(TIED), adapter_running(spoil=spoil, when=lambda job: not job.recorded))
    assert result.status == status
    assert any("how a tie" in note for note in result.notes) == (status == "pass")


@pytest.mark.parametrize(("slope", "status"), [(0, "pass"), (1, "pass"), (2, "fail")])
def test_a_kink_may_lie_where_an_input_of_zero_meets_larger_ones(slope, status):
    case = case_from("""
    inputs: {x: {values: [0], requires_grad: true}, other: {values: [-1]}, target: {values: [1]}}
    model: [{op: margin_ranking_loss, inputs: [x, other, target], margin: 1}]
    """)

    def spoil(step, record):
        record.places[0].gradients["x"] = np.float32([-slope])

    assert judge(case, adapter_running(spoil=spoil)).status == status


def test_a_slope_that_is_too_steep_for_a_kink_is_a_fault():
    def spoil(step, record):
        record.places[0].gradients["x"] = np.float32([0.6, -0.6, 0])

    case = case_from("inputs: {x: {values: [2, 2, 2], requires_grad: true}}\nmodel: [std]")
    assert judge(case, adapter_running(spoil=spoil)).status == "fail"


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("optimizer", ["{type: sgd, lr: 0.1}", "{type: adagrad, lr: 0.1, eps: 0.001}"])
def test_the_rows_of_a_sparse_gradient_may_be_added_in_any_order(optimizer):
    case = case_from(f"""
    inputs: {{ids: {{shape: [400], dtype: int64, high: 4}}, target: {{shape: [400, 50]}}}}
    model:
      - {{op: embedding, name: table, num_embeddings: 4, embedding_dim: 50, sparse: true, init: {{weight: 0.01}}}}
      - {{op: mse_loss, inputs: [table, target]}}
    train: {{steps: 2, optimizer: {optimizer}}}
    """)
    assert judge(case, load_adapter("torch")).findings == []


@pytest.mark.parametrize(("gates", "status"), [([1, 1, 0], "pass"), ([9, 9, 0], "fail")])
def test_hidden_choices_whose_jumps_add_up_like_a_single_one_may_each_go_either_way(gates, status):
    # In the first column, the sum of the three jumps is also their norm.
    x = np.array([[2, 1, 1, 3], [2, 1, -1, 1], [-1, 1, 2, -2]], "float32")
    case = case_from(f"""
    inputs: {{x: {{values: {x.tolist()}}}}}
    model: [{{op: linear, name: fc, out_features: 1, bias: false, init: {{weight: 0}}}}, relu, {{op: sum, name: y}}]
    """)

    def choose(step, record):
        trace = record.places[0]
        trace.values, trace.gradients = {"y": trace.values["y"]}, {}
        record.gradients["fc.weight"] = (np.array([gates]) @ x).astype(trace.values["y"].dtype)

    assert judge(case, adapter_running(spoil=choose)).status == status
