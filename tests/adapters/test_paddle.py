"""The four Paddle adapters, judged in this process on small cases that use each feature."""

import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness.adapter import Job, SkippedError, SparseRows
from harness.adapter.registry import load_adapter
from harness.case.feeds import Feeds
from harness.case.load import load_cases, shipped_suite
from harness.graph.nodes import all_nodes
from harness.known.record import KnownDifferences
from harness.verdict import judge
from parity_adapters.paddle.parallel import OPT_IN
from parity_adapters.paddle.settings import import_paddle
from support.cases import case_from

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="Paddle is not installed")

DYGRAPH, STATIC, TO_STATIC, SOT = ADAPTERS = ("paddle", "paddle-static", "paddle-to-static", "paddle-sot")
MODEL = """
inputs: {x: {shape: [4, 3], requires_grad: true}}
model:
  - {op: linear, name: first, out_features: 4}
  - {op: tanh, name: hidden}
  - {op: linear, name: unused, out_features: 2}
  - {op: mean, name: other, inputs: [hidden]}
  - {op: linear, name: second, out_features: 4, inputs: [hidden]}
  - {op: linear, name: tied, out_features: 4, tie: {weight: second.weight}}
  - {op: mul, name: product, inputs: [tied, hidden]}
  - {op: mean, name: loss}
"""
TRAINING = {
    "events": """
train:
  steps: 5
  optimizer: {type: adam, lr: 0.1, groups: [{params: [second], lr: 0.01, betas: [0.5, 0.9]}]}
  events: [{step: 1, batch: 3, lr: 0.02}, {step: 2, freeze: [first]}, {step: 4, unfreeze: [first]}]
""",
    "scheduled groups": """
train:
  steps: 3
  optimizer:
    {type: adamw, lr: 0.1, schedule: {type: exponential, gamma: 0.5}, groups: [{params: [first], weight_decay: 0}]}
""",
    "accumulation": "train: {steps: 4, accumulate: 2, optimizer: {type: sgd, lr: 0.1, momentum: 0.5}}",
    "turns": """
train:
  steps: 4
  alternate:
    - {loss: loss, optimizer: {type: sgd, lr: 0.1, groups: [{params: [first], lr: 0.3, weight_decay: 0.1}]}}
    - {loss: other, optimizer: {type: adam, params: [first]}}
""",
}
FILES = """
train: {steps: 2, optimizer: {type: adam, lr: 0.1, schedule: {type: exponential, gamma: 0.5}}}
phases:
  - {name: a, save: {as: checkpoint}}
  - {name: b, mode: OTHER, load: {from: a}, save: {as: checkpoint}}
  - {name: c, load: {from: b}, save: {as: model, output: hidden, files: {program: p, parameters: q}}}
  - {name: d, mode: OTHER, load: {from: c}, events: [{step: 1, batch: 2}]}
  - {name: e, load: {from: c, as: parameters}}
"""
TWO_PLACES = MODEL + "train: {steps: 3, places: 2, optimizer: adam, events: [{step: 2, freeze: [first]}]}"


def outcome(text, adapter):
    result = judge(case_from(text), load_adapter(adapter))
    return result.status, result.reason


def first_step(text, adapter, recorded=True):
    case = case_from(text)
    stage = case.stages[0]
    trainer = load_adapter(adapter).start(Job(case, stage, "cpu", case.initial_weights(), recorded))
    step = next(stage.steps())
    return trainer.step(step, [Feeds(case, stage).at(step, 0)])


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("training", TRAINING)
def test_training_features_pass_the_audit(adapter, training):
    assert outcome(MODEL + TRAINING[training], adapter) == ("pass", None)


@pytest.mark.parametrize(("adapter", "other"), [(DYGRAPH, "static"), (STATIC, "dygraph")])
@pytest.mark.nightly
def test_each_mode_reads_what_the_other_saves(adapter, other):
    assert outcome(MODEL + FILES.replace("OTHER", other), adapter) == ("pass", None)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_inner_gradients_are_shown_and_only_when_recording(adapter):
    (trace,) = first_step(MODEL, adapter).places
    assert np.allclose(trace.gradients["product"], 1 / 16)
    assert trace.gradients.get("unused") is None
    assert "product" not in first_step(MODEL, adapter, recorded=False).places[0].values


def test_a_sparse_gradient_keeps_its_repeated_rows():
    text = """
    inputs: {ids: {values: [2, 0, 2], dtype: int64}}
    model: [{op: embedding, name: table, num_embeddings: 3, embedding_dim: 1, sparse: true}, sum]
    """
    gradient = first_step(text, DYGRAPH).gradients["table.weight"]
    assert isinstance(gradient, SparseRows)
    assert gradient.rows.tolist() == [2, 0, 2]


def test_loader_workers_are_processes_that_end_with_the_epoch():
    case = case_from(MODEL + "train: {epochs: 1, optimizer: sgd, loader: {samples: 12, workers: 2}}")
    stage, before = case.stages[0], set(multiprocessing.active_children())
    trainer = load_adapter(DYGRAPH).start(Job(case, stage, "cpu", case.initial_weights(), False))
    samples = Feeds(case, stage).samples
    epoch = trainer.epoch(samples, list(reversed(range(12))))
    (batch,) = next(epoch.batches)
    workers = set(multiprocessing.active_children()) - before
    assert (epoch.length, len(workers)) == (3, 2)
    assert np.array_equal(batch.numpy()[0], samples[11][0])
    epoch.batches.close()
    assert not workers.intersection(multiprocessing.active_children())


@pytest.mark.parametrize("adapter", [TO_STATIC, SOT])
def test_a_model_that_is_not_converted_does_not_pass(adapter, monkeypatch):
    monkeypatch.setattr(import_paddle().jit, "to_static", lambda model, full_graph: model)
    status, reason = outcome(MODEL, adapter)
    assert status == "unsupported"
    assert "without a program" in reason


def test_a_model_that_sot_would_run_eagerly_does_not_pass():
    phases = "phases: [{name: a, steps: 1, save: {as: model, output: hidden}}, {name: b, steps: 1, load: {from: a}}]"
    status, reason = outcome(MODEL + phases, SOT)
    assert status == "unsupported"
    assert "eagerly" in reason


def test_no_setting_outlasts_a_call_that_raises(monkeypatch):
    paddle = import_paddle()

    def refuse(*arguments):
        assert not paddle.in_dynamic_mode()
        raise OSError("no executor")

    monkeypatch.setattr(paddle.static.Executor, "run", refuse)
    text = MODEL + "dtype: float64\ntrain: {steps: 1, optimizer: sgd, sorted_gradients: true}"
    status, reason = outcome(text, STATIC)
    assert status == "error"
    assert "no executor" in reason
    assert paddle.in_dynamic_mode()
    assert paddle.get_default_dtype() == "float32"
    assert paddle.get_flags("FLAGS_sort_sum_gradient") == {"FLAGS_sort_sum_gradient": False}


@pytest.mark.parametrize(
    ("name", "adapter", "difference"),
    [
        ("accumulation_across_batch_sizes", TO_STATIC, "paddle-new-program-clears-gradients"),
        ("alternate_losses_outside", STATIC, "paddle-static-minimize-in-case-trains-nothing"),
        ("alternate_with_schedules", STATIC, "paddle-static-schedule-in-case-raises"),
        ("branch_not_taken_gradient", STATIC, "paddle-program-gives-zeros-to-untaken-branch"),
        ("branch_reads_outer_tensor", TO_STATIC, "paddle-branch-backward-loses-tensor"),
        ("clip_norm_small_gradient", STATIC, "paddle-global-norm-clip-without-epsilon"),
        ("converted_eval_gradient", TO_STATIC, "paddle-to-static-has-no-gradient-in-eval"),
        ("embedding_gradient_stays_sparse", STATIC, "paddle-static-sparse-gradient-is-dense"),
        ("loaded_branch_reads_outer_tensor", DYGRAPH, "paddle-branch-backward-loses-tensor"),
        ("loaded_model_dropout", DYGRAPH, "paddle-loaded-model-never-drops"),
        ("loaded_model_eval_gradient", DYGRAPH, "paddle-loaded-model-has-no-gradient-in-eval"),
        ("loaded_model_train_mode", DYGRAPH, "paddle-loaded-model-stays-in-inference-mode"),
    ],
)
def test_the_referee_finds_how_a_mode_differs(name, adapter, difference):
    if import_paddle().__version__ != "3.3.1":
        pytest.skip("the differences are recorded for Paddle 3.3.1")
    (case,), adapter = load_cases(shipped_suite() / "differences" / f"{name}.yaml"), load_adapter(adapter)
    result = KnownDifferences.load().classify(judge(case, adapter), case, adapter)
    assert result.status == "known"
    assert {finding.known.id for finding in result.findings} == {difference}


def test_cuda_is_skipped_without_a_cuda_build():
    if import_paddle().device.is_compiled_with_cuda():
        pytest.skip("this build of Paddle has CUDA")
    with pytest.raises(SkippedError, match="no CUDA"):
        load_adapter(DYGRAPH).prepare(case_from(MODEL), "cuda")


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_several_places_are_opt_in(adapter, monkeypatch):
    monkeypatch.delenv(OPT_IN, raising=False)
    status, reason = outcome(TWO_PLACES, adapter)
    assert status == "skipped"
    assert f"{OPT_IN}=1" in reason


@pytest.mark.nightly
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_two_ranks_pass_the_audit(adapter, tmp_path):
    """Paddle's store listens on every interface, so this runs where loopback is the only one."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("a loopback-only network namespace cannot be made here")
    (tmp_path / "places.yaml").write_text(TWO_PLACES)
    command = [sys.executable, "-m", "harness", "run", "places.yaml", "--adapters", adapter, "--no-cache"]
    subprocess.run([*isolated, *command], cwd=tmp_path, env=os.environ | {OPT_IN: "1"}, check=True)
    (result,) = json.loads((tmp_path / "parity-report" / "results.json").read_text())["results"]
    assert result["status"] == "pass"


def test_float32_constants_raise_no_alarm_along_a_float64_stretch():
    text = """
    seed: 47116
    dtype: float64
    inputs: {x0: {shape: [8, 3, 5, 6], requires_grad: true}}
    model:
      - {op: cumprod, name: n0, dim: 0}
      - {op: normalize, name: n1, p: 1.0, eps: 0.001, dim: 2}
      - {op: add, inputs: [n1, n0]}
      - {op: interpolate, mode: bilinear, scale_factor: [2.0, 1.5]}
    """
    findings = judge(case_from(text), load_adapter(DYGRAPH)).findings
    assert [finding.message for finding in findings if finding.check == "plain"] == []


FORKING = """
import gc, os
from harness.adapter.registry import load_adapter
from harness.fuzz.models import case_of, random_document
from harness.ops import OPS, Op
from harness.verdict import judge
from support.cases import case_from
MODEL = "inputs: {x: {shape: [2, 3]}}\\nmodel: [{op: linear, out_features: 2}, mean]\\n"
gc.disable()
os.register_at_fork(after_in_child=gc.collect)
judge(case_from(MODEL + "phases: [{name: saved, steps: 1, save: {as: model}}]"), load_adapter("paddle-static"))
loading = case_from(MODEL + "train: {epochs: 1, optimizer: sgd, loader: {samples: 4, workers: 1}}")
print(judge(loading, load_adapter("paddle")).status)
"""


def test_an_earlier_case_does_not_crash_the_loader_of_a_later_one():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", FORKING], env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["pass"], done.stderr


def test_the_program_that_an_event_makes_finds_the_weights_of_every_kind_of_layer():
    case = case_from("""
    inputs: {ids: {shape: [2, 4], dtype: int64, high: 5}}
    model:
      - {op: embedding, num_embeddings: 5, embedding_dim: 4}
      - {op: conv1d, out_channels: 4, kernel_size: 1}
      - {op: conv_transpose1d, out_channels: 4, kernel_size: 1}
      - {op: group_norm, num_groups: 2}
      - {op: gru, hidden_size: 4}
      - prelu
      - layer_norm
      - {op: rms_norm, name: x}
      - {op: multi_head_attention, num_heads: 2, inputs: [x, x, x]}
      - {op: linear, out_features: 1}
      - mean
    train: {steps: 2, optimizer: sgd, events: [{step: 1, batch: 1}]}
    """)
    assert judge(case, load_adapter(STATIC)).findings == []


def test_a_node_that_is_only_compared_gets_no_probe():
    case = case_from("""
    inputs: {x: {shape: [3]}, y: {shape: [3], requires_grad: true}}
    model: [{op: linear, name: score, out_features: 3, frozen: [weight]}, {op: gt, name: is_high, other: 0},
            {op: where, inputs: [is_high, x, y]}]
    """)
    assert [finding.tensor for finding in judge(case, load_adapter(TO_STATIC)).findings] == []


@pytest.mark.parametrize(
    "text",
    [
        """
        dtype: float64
        inputs: {x: {shape: [2, 3, 2]}}
        model: [{op: multi_head_attention, num_heads: 2}, {op: normalize, p: 1, dim: -1, eps: 0.001}, tanh]
        """,
        """
        inputs: {x: {shape: [4, 2], requires_grad: true}}
        model: [{op: batch_norm, name: bn}, tanh, sum]
        train: {steps: 2, optimizer: sgd, accumulate: 2, events: [{step: 1, freeze: [bn.bias]}]}
        """,
        """
        inputs: {x: {values: [[[-1], [-2]]]}}
        model: [log, {op: rnn, hidden_size: 2, nonlinearity: relu}]
        """,
        """
        dtype: float64
        seed: 37328
        inputs:
          x: {values: [[[0.21, 1.2, 1.4], [-2.0, -0.31, -0.9]]], requires_grad: true}
          label: {values: [[1, 0, 0]], dtype: int64}
        model: [{op: cross_entropy, inputs: [x, label], reduction: none, label_smoothing: 0.1}]
        """,
        """
        inputs: {x: {shape: [6, 5], scale: 100}, label: {values: [2, 3, 4, 2, 1, 3], dtype: int64}}
        model:
          - {op: cross_entropy, inputs: [x, label], weight: [3, 2, 0.6, 1, 2], ignore_index: 2, label_smoothing: 0.3}
        """,
        """
        seed: 30214
        inputs: {x: {shape: [8, 5], requires_grad: true, offset: 100}}
        model:
          - {op: normalize, eps: 0.7, dim: -1}
          - {op: group_norm, name: y, eps: 0.1, affine: false, num_groups: 1}
          - {op: add, inputs: [y, x]}
        """,
        """
        inputs: {x: {shape: [6, 6, 6], requires_grad: true, offset: 10100}}
        model: [{op: batch_norm, eps: 0.1, bias: false}]
        """,
        """
        dtype: float64
        inputs: {x: {values: [-800, -100], requires_grad: true}, target: {values: [1, 1]}}
        model: [{op: soft_margin_loss, inputs: [x, target], reduction: none}]
        """,
        """
        dtype: float64
        inputs: {x: {values: [[[-800]], [[-100]]], requires_grad: true}}
        model: [{op: gru, hidden_size: 1, init: {weight_ih_l0: 1}}]
        """,
        "inputs: {x: {values: [1.0e-39, 1.0e-39], requires_grad: true}}\nmodel: [prod]",
        """
        inputs: {ids: {values: [2, 1], dtype: int64}}
        model: [{op: embedding, num_embeddings: 3, embedding_dim: 1, sparse: true}, sum]
        train: {steps: 1, optimizer: {type: rmsprop, eps: 0.001}}
        """,
        """
        inputs: {x: {shape: [8, 8], scale: 1.0e+20}, label: {values: [6, 1, 4, 0, 5, 2, 0, 2], dtype: int64}}
        model: [{op: cross_entropy, inputs: [x, label], ignore_index: 1, label_smoothing: 0.1}]
        """,
        """
        dtype: float64
        inputs: {x: {shape: [2, 8], offset: 10000, requires_grad: true}, label: {values: [2, 7], dtype: int64}}
        model: [{op: cross_entropy, inputs: [x, label], ignore_index: 1, label_smoothing: 0.1}]
        """,
        """
        inputs: {x: {shape: [1, 4, 5], requires_grad: true}}
        model: [{op: lstm, hidden_size: 2, frozen: [bias_ih_l0]}, {op: unflatten, dim: 0, unflattened_size: [1]}]
        """,
        """
        inputs: {ids: {values: [0, 1, 2, 3, 2], dtype: int64}, target: {shape: [5, 3]}}
        model:
          - {op: embedding, inputs: [ids], num_embeddings: 4, embedding_dim: 4, sparse: true}
          - {op: linear, name: y, out_features: 3}
          - {op: mse_loss, inputs: [y, target]}
        train: {steps: 6, optimizer: {type: adam}}
        """,
        """
        inputs: {x: {values: [[1.0e-10, .inf], [0, 1]]}, other: {values: [[1, -1], [1, -1]]}}
        model: [{op: cosine_similarity, inputs: [x, other], dim: 0}]
        """,
        """
        inputs: {x: {shape: [2, 3, 4]}, target: {shape: [2, 3, 4], uniform: [0, 1], requires_grad: true}}
        model:
          - {op: binary_cross_entropy_with_logits, inputs: [x, target], reduction: none}
          - {op: instance_norm, affine: true}
        """,
        """
        inputs: {x: {shape: [600], uniform: [80, 95], requires_grad: true}, target: {shape: [600], values: -1}}
        model: [{op: soft_margin_loss, inputs: [x, target]}]
        """,
        """
        inputs: {ids: {values: [7, 1, 6], dtype: int64}, target: {shape: [3, 1]}}
        model:
          - {op: embedding, name: y, inputs: [ids], num_embeddings: 8, embedding_dim: 1, sparse: true}
          - {op: mse_loss, inputs: [y, target]}
        train: {steps: 5, optimizer: {type: rmsprop, eps: 0.001, momentum: 0.8}}
        """,
        """
        inputs: {x: {values: [[1, 2]]}}
        model: [{op: linear, out_features: 1, bias: false, init: {weight: 0.1}}, relu, sum]
        train:
          steps: 4
          optimizer:
            {type: rmsprop, lr: 0.1, momentum: 0.8, schedule: {type: linear, start_factor: 1, end_factor: 0.3}}
        """,
        """
        inputs: {x: {shape: [1, 2, 2], requires_grad: true}, target: {shape: [1, 2, 1], requires_grad: true}}
        model:
          - {op: max_pool1d, name: y, inputs: [x], kernel_size: 2, stride: 3, padding: 1, ceil_mode: true}
          - {op: mse_loss, inputs: [y, target]}
        """,
        """
        inputs: {x: {shape: [2, 2, 3]}}
        model: [{op: instance_norm, affine: true}, {op: narrow, dim: 0, start: 0, length: 2}, identity]
        """,
    ],
    ids=[
        "in_a_float64_stretch",
        "while_accumulating",
        "where_all_is_nan",
        "beside_a_second_one",
        "beside_two_others",
        "beside_another_ops_in_a_stretch",
        "beside_one_that_widens_the_allowance",
        "at_the_overflow_of_float64",
        "at_the_underflow_of_float64",
        "at_a_subnormal_number",
        "beside_lost_rows",
        "that_only_the_float64_rerun_shows",
        "beside_one_that_only_the_gradient_shows",
        "below_a_node_that_returns_its_input",
        "in_one_parameter_of_several",
        "beside_infinities_that_meet",
        "brought_about_by_a_missing_gradient",
        "just_short_of_an_overflow",
        "with_lost_rows_in_state_that_is_not_shown",
        "that_the_schedule_explains_at_first",
        "whose_wrong_shape_is_broadcast",
        "below_nodes_that_share_its_gradient",
    ],
)
def test_a_recorded_difference_is_recognised(text):
    case, adapter = case_from(text), load_adapter(DYGRAPH)
    assert KnownDifferences.load().classify(judge(case, adapter), case, adapter).status == "known"


@pytest.mark.parametrize(
    "text",
    [
        "inputs: {x: {values: 10000.0}, other: {values: [1.7, 1.6], requires_grad: true}}\n"
        "model: [{op: remainder, inputs: [x, other]}]",
        "dtype: float64\ninputs: {x: {values: [[[[[0.14], [-1.1]]]]]}}\n"
        "model: [{op: interpolate, size: [1, 9, 1], mode: trilinear}]",
        "dtype: float64\ninputs: {x: {shape: [4, 5, 2, 2, 8]}}\n"
        "model: [{op: interpolate, size: [2, 2, 16], mode: trilinear, align_corners: true}]",
    ],
    ids=["a_quotient_just_below_a_whole_number", "a_sample_near_the_edge", "a_sample_rounded_twice"],
)
def test_rounding_before_a_later_operation_is_no_fault(text):
    assert judge(case_from(text), load_adapter(DYGRAPH)).status == "pass"


def test_a_node_that_only_the_rerun_convicts_is_named_with_the_others():
    (case,) = load_cases(shipped_suite() / "models" / "mobilenet_block.yaml")
    findings = judge(case, load_adapter(DYGRAPH)).findings
    named = {node for each in findings if each.phase == "state" for node in (each.node, *each.other_nodes)}
    assert named == {node.name for node in all_nodes(case.model) if node.op.name == "batch_norm"}


def test_a_recurrent_layer_is_not_judged_on_a_tie_that_it_would_ignore():
    case = case_from("""
    inputs: {x: {shape: [2, 3, 2]}}
    model: [{op: gru, name: a, hidden_size: 2}, {op: gru, hidden_size: 2, tie: {weight_hh_l0: a.weight_hh_l0}}]
    """)
    assert judge(case, load_adapter(DYGRAPH)).status == "unsupported"


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("multi_head_all_padding", "paddle-multi-head-mask-minus-1e9"),
        ("attention_blind_query_eight_keys", "paddle-attention-blind-query-averages"),
    ],
)
def test_differences_that_give_the_same_values_keep_their_own_entries(name, entry):
    (case,), adapter = load_cases(shipped_suite() / "differences" / f"{name}.yaml"), load_adapter(DYGRAPH)
    result = KnownDifferences.load().classify(judge(case, adapter), case, adapter)
    assert result.findings[0].known.id == entry


@pytest.mark.parametrize("adapter", [DYGRAPH, "paddle-static"])
def test_a_release_whose_train_takes_no_argument_works(monkeypatch, adapter):
    layer = import_paddle().nn.Layer
    train = layer.train
    monkeypatch.setattr(layer, "train", lambda self: train(self))
    assert outcome(MODEL, adapter)[0] == "pass"
