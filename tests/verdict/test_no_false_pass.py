"""Inputs on which something is wrong, or nothing is checked. None of them is green."""

import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.case.load import load_cases
from harness.case.sweep import sweeps
from harness.errors import InputError
from harness.known.record import KnownDifferences
from harness.verdict import judge
from support.cases import adapter_running, case_from

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def in_float32(job):
    return job.case.dtype == "float32"


def scaling(path, factor):
    def spoil(step, record):
        key, trace = path.removesuffix(".grad"), record.places[0]
        holder = trace.values if key == path else record.gradients if key in record.gradients else trace.gradients
        if key in holder:
            holder[key] = (holder[key] * factor).astype(holder[key].dtype)

    return spoil


def classified(case, adapter):
    return KnownDifferences.load().classify(judge(case, adapter), case, adapter)


def variants(tmp_path, text):
    (tmp_path / "case.yaml").write_text(text)
    return load_cases(tmp_path / "case.yaml")


@pytest.mark.parametrize("factor", [100, 1.001])
@pytest.mark.parametrize(
    "middle",
    ["leaky_relu", "batch_norm", "{op: log_softmax, dim: 1}"],
    ids=["a_kink", "a_recorded_difference", "nothing"],
)
def test_the_run_without_recording_is_judged_on_paddle_beside(middle, factor):
    pytest.importorskip("paddle")
    case = case_from(f"""
    inputs: {{x: {{values: [[0.0, 1.5, -2.0], [0.5, -1.0, 3.0]], requires_grad: true}}}}
    model: [{middle}, {{op: linear, name: fc, out_features: 2}}, square, sum]
    """)
    adapter = adapter_running(spoil=scaling("fc.weight.grad", factor), base="paddle", when=lambda job: not job.recorded)
    result = classified(case, adapter)
    assert result.status == "fail"
    assert [(each.check, each.tensor) for each in result.findings if not each.known] == [("plain", "fc.weight.grad")]


def test_a_fault_with_no_name_does_not_switch_the_run_without_recording_off():
    case = case_from("""
    inputs: {x: {shape: [4, 3], requires_grad: true}}
    model: [tanh, {op: linear, name: fc, out_features: 2}, square, sum]
    train: {steps: 3, optimizer: sgd}
    """)
    honest = load_adapter("dygraph")

    class Both(type(honest)):
        name = "dygraph"

        def start(self, job):
            def spoil(step, record):
                record.places[0].gradients["x"] = record.places[0].gradients["x"] ** 3
                if not job.recorded and step.index == 2:
                    scaling("fc.weight.grad", 100)(step, record)

            return adapter_running(spoil=spoil).start(job)

    found = [(each.check, each.step, each.tensor) for each in judge(case, Both()).findings]
    assert found[:2] == [("audit", 0, "x.grad"), ("plain", 2, "fc.weight.grad")]


@pytest.mark.parametrize("huge", [-1e30, -3.4e38, 1e15])
@pytest.mark.parametrize(("path", "phase"), [("y", "forward"), ("x.grad", "backward")])
def test_one_huge_input_excuses_no_fault_of_float32(huge, path, phase):
    x = np.random.default_rng(0).normal(size=(8, 8))
    x[0, 0] = huge
    case = case_from(f"inputs: {{x: {{values: {x.tolist()}, requires_grad: true}}}}\nmodel: [{{op: softmax, name: y}}]")
    (finding,) = judge(case, adapter_running(spoil=scaling(path, 2), when=in_float32)).findings
    assert (finding.phase, finding.cause) == (phase, "the result is scaled by 2")


@pytest.mark.parametrize("special", [".nan", ".inf"])
@pytest.mark.parametrize("op", ["tanh", "relu", "gelu", "softplus"])
@pytest.mark.parametrize(("factor", "causes"), [(1, []), (-7, ["factor"]), (np.nan, None)])
def test_one_nan_or_infinity_leaves_the_other_gradients_judged(special, op, factor, causes):
    case = case_from(
        f"inputs: {{x: {{values: [1, 2, 3, {special}, .5, .6, .7, .8], requires_grad: true}}}}\nmodel: [{op}]"
    )
    result = judge(case, adapter_running(spoil=scaling("x.grad", factor), when=in_float32))
    assert result.status == ("pass" if factor == 1 else "fail")
    assert causes in (None, [finding.variant for finding in result.findings])
    assert sum(result.counts["backward"].not_judged.values()) <= 1


@pytest.mark.parametrize(
    "node", ["{op: tanh, name: y}", "{op: linear, name: y, out_features: 8}", "{op: sum, name: y, dim: 1}"]
)
@pytest.mark.parametrize("times", [1.5, 4, 12])
def test_a_small_nameless_fault_of_float32_alone_is_not_taken_for_rounding(node, times):
    case = case_from(f"inputs: {{x: {{shape: [6, 300]}}}}\nmodel: [{node}]")

    def off_by(error):
        def spoil(step, record):
            record.places[0].values["y"] = record.places[0].values["y"].copy()
            record.places[0].values["y"].flat[2] += error

        return judge(case, adapter_running(spoil=spoil, when=lambda job: job.recorded and in_float32(job)))

    allowance = off_by(1).findings[0].worst[0].allowance
    (finding,) = off_by(times * allowance).findings
    assert finding.tensor == "y"
    assert finding.ratio < 16


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_an_output_that_float32_holds_easily_must_be_right(op):
    pytest.importorskip("torch")
    case = case_from(f"inputs: {{x: {{values: [[1e19, 2e19, 4e19]], requires_grad: true}}}}\nmodel: [{op}]")
    result = classified(case, load_adapter("torch"))
    assert result.status == "fail"
    assert [(each.phase, each.cause) for each in result.findings] == [("forward", "an intermediate value overflows")]
    assert [judge(case, load_adapter(own)).status for own in ("dygraph", "static")] == ["pass", "pass"]


NAN_IN_THE_DATA = """
inputs: {x: {values: [[1, .nan], [2, 3]]}, t: {shape: [2, 2]}}
model: [{op: batch_norm, name: bn}, {op: linear, name: fc, out_features: 2}, {op: mse_loss, inputs: [fc, t]}]
train: {steps: 3, optimizer: adam}
"""


@pytest.mark.parametrize("adapter", ["dygraph", "torch", "paddle"])
@pytest.mark.parametrize("factor", [1, 100])
def test_a_training_that_is_nan_from_the_start_is_not_judged(adapter, factor):
    pytest.importorskip(adapter) if adapter != "dygraph" else None
    result = classified(
        case_from(NAN_IN_THE_DATA), adapter_running(spoil=scaling("fc.weight.grad", factor), base=adapter)
    )
    assert result.status == "unjudged"
    assert result.is_unexpected()
    assert "No value of the updates could be judged" in result.reason
    assert result.counts["update"].not_judged["nan"] > 0


def test_a_loss_that_is_always_nan_is_not_a_pass_though_the_gradients_are_finite():
    case = case_from("""
    inputs: {x: {values: [[1, .nan]]}}
    model: [{op: linear, out_features: 2}, mean]
    train: {steps: 2, optimizer: sgd}
    """)
    assert judge(case, load_adapter("dygraph")).status == "unjudged"


def test_an_allowance_as_large_as_the_values_judges_nothing():
    case = case_from(
        "inputs: {x: {shape: [4, 8], offset: 3e7, scale: 4}}\nmodel: [{op: layer_norm, elementwise_affine: false}]"
    )
    result = judge(case, load_adapter("dygraph"))
    assert (result.status, result.counts["forward"].not_judged) == ("unjudged", {"wide": 32})


def test_a_sweep_that_leaves_an_op_s_domain_is_skipped():
    case = case_from("inputs: {x: {shape: [4], offset: 9}}\nmodel: [log]")
    (outside,) = (each for each in sweeps(case) if "near_minus_100" in each.name)
    assert judge(outside, load_adapter("dygraph")).status == "skipped"


def test_every_value_is_counted_once():
    case = case_from(
        "inputs: {x: {shape: [4, 3]}}\nmodel: [{op: linear, out_features: 2}, sum]\ntrain: {steps: 2, optimizer: sgd}"
    )
    counts = judge(case, load_adapter("dygraph")).counts
    assert {phase: (count.judged, count.not_judged) for phase, count in counts.items()} == {
        "state": (8, {}),
        "forward": (2 * (12 + 8 + 1), {}),
        "backward": (2 * (1 + 8 + 8), {}),
        "update": (2 * 8, {}),
    }


RATES = """
matrix: {{lr: [0.1, 0.5]}}
inputs: {{x: {{shape: [4, 3]}}, t: {{values: [0, 1, -100, 1], dtype: int64}}}}
model: [{{op: batch_norm, name: bn}}, {{op: linear, name: fc, out_features: 2}}, {loss}]
train: {{steps: 2, optimizer: {{type: sgd, lr: $lr}}}}
compare: [{compare}]
"""


@pytest.mark.parametrize("loss", ["mean", "{op: cross_entropy, inputs: [fc, t]}"], ids=["in_a_buffer", "in_the_loss"])
def test_a_recorded_difference_excuses_no_comparison_that_is_false_anyway(tmp_path, loss):
    pytest.importorskip("paddle")
    text = RATES.format(loss=loss, compare="{tensors: [fc.bias], against: {variant: {lr: 0.1}}}")
    result = classified(variants(tmp_path, text)[1], load_adapter("paddle"))
    assert result.status == "fail"
    assert [each.check for each in result.findings if not each.known] == ["comparison"]


@pytest.mark.parametrize(("path", "excused"), [("a.weight.grad", True), ("b.weight.grad", False)])
def test_a_finding_accounts_for_the_misses_that_it_reaches(tmp_path, path, excused):
    _, case = variants(tmp_path, """
matrix: {note: [one, two]}
description: $note
inputs: {x: {shape: [4, 3]}}
model: [{op: linear, name: a, out_features: 3}, {op: linear, name: b, out_features: 2}, square, mean]
compare: [{tensors: [a.weight.grad], against: {variant: {note: one}}}]
""")  # fmt: skip

    def spoil(step, record):
        record.gradients["a.weight"] = np.nextafter(record.gradients["a.weight"], np.float32(np.inf))
        scaling(path, 2)(step, record)

    result = judge(case, adapter_running(spoil=spoil))
    assert not result.comparisons[0].passed
    assert ("comparison" not in [each.check for each in result.findings]) == excused


@pytest.mark.parametrize(
    ("compare", "problem"),
    [
        ("{tensors: [parameters], adapters: [torch], against: {adapter: paddle}}", "on torch: both adapters"),
        ("{tensors: [parameters], adapters: [torch], against: {adapter: torch}}", "against itself"),
    ],
)
def test_a_comparison_that_can_never_be_made_is_refused(tmp_path, compare, problem):
    result = judge(variants(tmp_path, RATES.format(loss="mean", compare=compare))[0], load_adapter("dygraph"))
    assert result.status == "error"
    assert "can never be evaluated" in result.reason
    assert problem in result.reason


@pytest.mark.parametrize("keys", ["adapters: [], against: {adapter: static}", "against: {variant: {lr: 0.1}}"])
def test_a_comparison_with_no_other_side_is_refused_on_reading(tmp_path, keys):
    text = RATES.format(loss="mean", compare=f"{{tensors: [parameters], {keys}}}").replace("[0.1, 0.5]", "[0.1]")
    with pytest.raises(InputError, match="can never be evaluated"):
        variants(tmp_path, text)


def test_a_comparison_of_gradients_that_neither_side_has_does_not_hold():
    case = case_from("""
    inputs: {x: {shape: [4, 3]}}
    model: [{op: linear, name: fc, out_features: 2, frozen: [bias]}, mean]
    compare: [{tensors: [fc.bias.grad], against: {adapter: static}}]
    """)
    assert judge(case, load_adapter("dygraph")).status == "fail"


@pytest.mark.parametrize("path", ["gate.then.twice", "gate.then.twice.grad"])
def test_an_expectation_that_the_first_step_does_not_compute_is_refused(path):
    case = case_from(f"""
    inputs: {{x: {{values: 1.5, requires_grad: true}}}}
    model:
      - {{op: mean, name: m}}
      - {{op: lt, name: small, other: 0.1}}
      - {{op: cond, name: gate, inputs: [x], if: small, then: [{{op: mul, name: twice, other: 2}}], else: [tanh]}}
    expect: {{{path}: 999}}
    """)
    result = judge(case, load_adapter("dygraph"))
    assert (result.status, result.reason) == (
        "error",
        f"expect: {path} can never be evaluated: the first step does not compute it",
    )


@pytest.mark.parametrize(("expected", "status"), [([-1, -2], "pass"), ([9, 9], "fail")])
def test_an_expectation_of_a_hidden_tensor_is_counted_as_not_judged(expected, status):
    case = case_from(
        f"inputs: {{x: {{values: [1, 2]}}}}\nmodel: [{{op: neg, name: y}}, sum]\nexpect: {{y: {expected}}}"
    )
    result = judge(case, adapter_running(spoil=lambda step, record: record.places[0].values.pop("y", None)))
    assert (result.status, result.counts["forward"].not_judged) == (status, {"hidden": 2})


@pytest.mark.parametrize("adapter", ["dygraph", "static"])
@pytest.mark.parametrize(
    "node",
    ["std", "norm", "{op: norm, p: 3, dim: 1}", "normalize", "batch_norm", "{op: group_norm, num_groups: 1}"]
    + [f"{{op: {op}, inputs: [x, z]}}" for op in ("cosine_similarity", "pairwise_distance")],
)
def test_our_own_norms_are_right_where_their_squares_overflow(adapter, node):
    case = case_from(f"inputs: {{x: {{values: [[1, -1e30, 2], [3, 4, 5]]}}, z: {{shape: [2, 3]}}}}\nmodel: [{node}]")
    assert judge(case, load_adapter(adapter)).findings == []


@pytest.mark.parametrize(
    ("adapter", "model"), [("torch", "{op: max_pool1d, kernel_size: 1}"), ("paddle", "floor, square")]
)
def test_a_gradient_at_a_nan_may_be_passed_on_or_not(adapter, model):
    pytest.importorskip(adapter)
    case = case_from(f"inputs: {{x: {{values: [[[1.5, .nan, 2.5]]], requires_grad: true}}}}\nmodel: [{model}]")
    assert judge(case, load_adapter(adapter)).findings == []


def only_plain(job):
    return in_float32(job) and not job.recorded


DEEP = ", ".join(["{op: linear, out_features: 32}, layer_norm, gelu"] * 7)


@pytest.mark.parametrize(("path", "factor"), [("loss", 1.02), ("first.weight.grad", 0)])
def test_a_deep_run_without_recording_is_held_to_what_really_moves_it(path, factor):
    case = case_from(f"""
    inputs: {{x: {{shape: [8, 8]}}, t: {{shape: [8, 32]}}}}
    model: [{{op: linear, name: first, out_features: 32}}, {DEEP}, {{op: identity, name: y}},
            {{op: mse_loss, name: loss, inputs: [y, t]}}]
    """)
    (finding,) = judge(case, adapter_running(spoil=scaling(path, factor), when=only_plain)).findings
    assert (finding.check, finding.tensor) == ("plain", path)


@pytest.mark.parametrize(
    ("x", "op", "gradient", "status"),
    [
        ([0, 1, -1], "relu", [0.5, 1, 0], "pass"),
        ([0, 1, -1], "relu", [3, 1, 0], "fail"),
        ([1, 1, 0], "amax", [0, 1, 0], "pass"),
        ([1, 1, 0], "amax", [1, 1, 0], "fail"),
        ("[.nan, 1, 2]", "tanh", [np.nan] * 3, "fail"),
        ("[.inf, 1, 2]", "tanh", [np.nan] * 3, "fail"),
    ],
)
def test_the_run_without_recording_gets_no_wider_exemption(x, op, gradient, status):
    def spoil(step, record):
        record.places[0].gradients["x"] = np.float32(gradient)

    case = case_from(f"inputs: {{x: {{values: {x}, requires_grad: true}}}}\nmodel: [{op}, neg, neg, sum]")
    assert judge(case, adapter_running(spoil=spoil, when=only_plain)).status == status


def test_the_same_bytes_in_another_shape_are_another_tensor():
    def spoil(step, record):
        record.gradients["fc.weight"] = record.gradients["fc.weight"].reshape(3, 2)

    case = case_from("inputs: {x: {shape: [4, 3]}}\nmodel: [{op: linear, name: fc, out_features: 2}, square, sum]")
    assert judge(case, adapter_running(spoil=spoil, when=only_plain)).status == "fail"


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_the_lowest_float_as_a_mask_excuses_no_nan(wrong):
    def spoil(step, record):
        record.places[0].values["y"] = np.float32([1, wrong])

    case = case_from(
        "inputs: {x: {values: [1, 2]}, m: {values: [0, -3.4e38]}}\nmodel: [{op: add, name: y, inputs: [x, m]}]"
    )
    assert judge(case, adapter_running(spoil=spoil, when=in_float32)).status == "fail"


@pytest.mark.parametrize(
    "text",
    [
        NAN_IN_THE_DATA
        + "expect: {fc: [[.nan, .nan], [.nan, .nan]], fc.bias: [.nan, .nan], fc.bias.grad: [.nan, .nan]}",
        "inputs: {x: {values: [-1, -2]}}\nmodel: [log]\nexpect: {x: [-1, -2]}",
        """
        inputs: {x: {shape: [4, 3]}}
        model: [{op: linear, out_features: 2}, square, square, sum]
        phases:
          - {name: one, steps: 5, optimizer: {type: sgd, lr: 1e10}, save: {as: parameters}}
          - {name: two, steps: 2, optimizer: sgd, load: {from: one, as: parameters}}
        """,
    ],
    ids=["a_training_that_expects_nan", "an_expected_input", "a_later_phase"],
)
def test_nothing_else_vouches_for_a_part_that_is_nan(text):
    assert judge(case_from(text), load_adapter("dygraph")).status == "unjudged"


def test_nan_against_nan_is_no_comparison():
    case = case_from("""
    inputs: {x: {shape: [4, 3]}}
    model: [{op: linear, out_features: 2}, square, square, sum]
    train: {steps: 5, optimizer: {type: sgd, lr: 1e10}}
    compare: [{tensors: [parameters], against: {adapter: static}}]
    """)
    assert "NaN on both sides" in judge(case, load_adapter("dygraph")).reason


def test_a_tensor_that_is_loosened_until_anything_passes_is_not_judged():
    case = case_from(
        "inputs: {x: {shape: [4]}}\nmodel: [{op: tanh, name: y}]\nloosen: {y: {factor: 1e30, reason: why}}"
    )
    assert judge(case, adapter_running(spoil=scaling("y", -1000))).status == "unjudged"


@pytest.mark.parametrize(
    "body",
    [
        "{op: batch_norm, init: {weight: 1, bias: 0}}, sum",
        "{zero}, instance_norm, leaky_relu, {conv}, instance_norm, relu, square, mean",
        "{zero}, batch_norm, leaky_relu, {conv}, batch_norm, relu, mean",
        "{conv}, batch_norm, relu, {op: max_pool2d, kernel_size: 2}, {conv}, relu, mean",
    ],
)
@pytest.mark.parametrize("names", [("dygraph", "torch"), ("torch", "dygraph")])
def test_other_kernels_in_the_run_without_recording_raise_no_alarm(body, names):
    pytest.importorskip("torch")
    recording, plain = map(load_adapter, names)

    class Mixed(type(recording)):
        name = names[0]

        def start(self, job):
            return (recording if job.recorded else plain).start(job)

    conv = "{op: conv2d, out_channels: 4, kernel_size: 3, padding: 1, init: {%s: 0}}"
    body = body.replace("{zero}", conv % "weight").replace("{conv}", conv % "bias")
    case = case_from(f"inputs: {{x: {{shape: [4, 1, 12, 12]}}}}\nmodel: [{body}]\ntrain: {{steps: 2, optimizer: sgd}}")
    result = judge(case, Mixed())
    assert result.status == "pass", result.reason


@pytest.mark.parametrize(("path", "status"), [("a.weight.grad", "known"), ("b.weight.grad", "fail")])
def test_memory_that_is_never_written_excuses_only_what_is_computed_from_it(path, status):
    pytest.importorskip("paddle")
    case = case_from("""
    inputs: {x: {shape: [2, 3, 2, 2, 2]}}
    model: [{op: linear, name: a, out_features: 2}, {op: amax, dim: [1, 2]},
            {op: linear, name: b, out_features: 2}, sum]
    """)

    def spoil(step, record):
        gradients = record.places[0].gradients
        if "a" in gradients:
            gradients["a"] = np.full_like(gradients["a"], 7)
            record.gradients |= {"a.weight": np.tile(7 * record.places[0].values["x"].sum((0, 1, 2, 3)), (2, 1))}
            record.gradients["a.bias"] = np.full(2, 7 * 24, np.float32)
        else:
            record.gradients[path.removesuffix(".grad")] = np.full((2, 2), 1e15, np.float32)

    assert classified(case, adapter_running(spoil=spoil, base="paddle")).status == status
