"""What the scenarios claim beyond their own `compare` entries, which run as cases."""

import numpy as np
import pytest

from harness.adapter import SparseRows
from harness.adapter.driver import Driver
from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.case.load import shipped_suite
from harness.verdict import judge


def variants(name, folder="scenarios"):
    return load_cases(shipped_suite() / folder / f"{name}.yaml")


def case_steps(case, adapter="static"):
    return Driver(case, load_adapter(adapter), "cpu").steps(recorded=True)


def test_mnist_finetune_has_its_stated_lengths_and_meets_pooling_ties():
    case = variants("mnist_finetune")[0]
    assert [(stage.length, stage.batch_sizes) for stage in case.stages] == [(52, set()), (51, set()), (51, set())]
    first = next(case_steps(case))
    assert (first.tensor("image").min(), round(float(first.tensor("image").max()), 5)) == (-1, 1)
    corner = first.tensor("relu_1")[:, :, :2, :2]
    assert np.any((corner.min(axis=(2, 3)) == corner.max(axis=(2, 3))) & (corner[:, :, 0, 0] > 0))


def test_its_twin_ends_an_epoch_on_a_smaller_batch_and_then_evaluates():
    steps = list(variants("mnist_finetune_sharp")[0].stages[1].steps())
    assert [(step.batch_size, step.training) for step in steps[2:5]] == [(None, True), (11, True), (None, False)]


@pytest.mark.parametrize("adapter", ["dygraph", "static"])
def test_a_step_of_sgd_leaves_adam_alone(adapter):
    for case in variants("optimizer_switch_sharp"):
        states = [case_step.record.optimizer_state.get("fc2.bias", {}) for case_step in case_steps(case, adapter)]
        assert [bool(state) for state in states] == [True, False, True, False, True]


def test_loader_workers_has_25_batches_an_epoch():
    stages = [case.stages[0] for case in variants("loader_workers")]
    assert [(stage.loader.batches, stage.length) for stage in stages] == [(25, 125), (25, 60)] * 2
    labels = [case_step.tensor("label") for case_step in case_steps(variants("loader_workers_sharp")[0])]
    assert set(np.concatenate(labels)) == set(range(10))


@pytest.mark.parametrize("adapter", ["dygraph", "static"])
def test_ptb_rnn_starts_near_20_7_with_a_gradient_of_rows(adapter):
    sparse, dense = (next(case_steps(case, adapter)) for case in variants("ptb_rnn"))
    assert sparse.loss_value == pytest.approx(20.7, abs=0.1)
    gradient = sparse.tensor("embed.weight.grad")
    assert isinstance(gradient, SparseRows)
    assert gradient.values.shape == (12, 10)
    np.testing.assert_array_equal(gradient.dense(), dense.tensor("embed.weight.grad"))


def test_its_twin_repeats_ids_carries_state_and_clips():
    run = case_steps(variants("ptb_rnn_sharp")[1])
    first, second = next(run), next(run)
    assert len(np.unique(first.tensor("ids"))) < 12
    carried = first.feeds[0].inputs["last_c2"], second.feeds[0].inputs["last_c2"]
    assert (np.any(carried[0]), np.all(carried[1])) == (False, True)
    assert np.abs(first.record.clipped["logits.bias"]).max() < np.abs(first.tensor("logits.bias.grad")).max()


def test_one_converted_and_one_saved_program_take_both_branches():
    negative = {}
    for case_step in case_steps(variants("sequential_sharp")[0], "dygraph"):
        negative.setdefault(case_step.stage.name, set()).add(bool(case_step.tensor("net.negative")))
    # `rebuilt` runs the batches of `loaded`, whose inside cannot be seen.
    assert negative["converted"] == negative["rebuilt"] == {True, False}


def test_the_loss_falls_on_generated_digits_and_static_equals_dygraph():
    (case,) = variants("digits_cnn", "basics")
    static, dygraph = (judge(case, load_adapter(name)) for name in ("static", "dygraph"))
    assert np.mean(static.losses[-3:]) < 0.75 * np.mean(static.losses[:3])
    assert static.digest == dygraph.digest
