import numpy as np
import pytest

from harness.adapter.registry import load_adapter
from harness.case.feeds import Feeds
from harness.case.sweep import sweeps
from harness.store import read_run
from harness.verdict import judge
from support.scripts import case_from, parity

CASE = """
    matrix: {width: [3]}
    inputs:
      x: {shape: [4, 5]}
      y: {shape: [4, 3]}
    model:
      - {op: sequential, name: block, layers: [{op: linear, out_features: $width, init: {bias: 1}}, layer_norm]}
      - {op: mse_loss, name: loss, inputs: [block, y]}
    train: {steps: 2, optimizer: sgd, events: [{step: 1, layers: train}]}
    expect: {loss: 1}
"""


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    case = case_from(tmp_path_factory.mktemp("sweeps"), CASE)
    return {each.name.removeprefix("case[width=3]+"): each for each in sweeps(case)}


def batch(case):
    return Feeds(case, case.stages[0]).at(next(case.stages[0].steps()), 0).inputs["x"]


def test_each_parameter_is_frozen_zero_or_absent_in_turn(variants):
    for path in (
        "block.linear_0.weight",
        "block.linear_0.bias",
        "block.layer_norm_1.weight",
        "block.layer_norm_1.bias",
    ):
        assert variants[f"frozen={path}"].stages[0].frozen == {path}
        assert not variants[f"zeros={path}"].initial_weights()[path].any()
    assert "block.linear_0.bias" not in variants["absent=block.linear_0.bias"].weights
    assert len(variants["absent=block.layer_norm_1.elementwise_affine"].weights) == 2


def test_modes_gradients_shapes_and_precision_change(variants):
    assert not any(step.training for step in variants["eval"].stages[0].steps())
    assert variants["gradient=x"].inputs["x"].requires_grad
    assert variants["float64"].specs["loss"].dtype == "float64"
    assert [variants["size_one=0"].specs[name].shape for name in "xy"] == [(1, 5), (1, 3)]
    assert variants["size_one=1"].specs["x"].shape == (4, 1)


def test_the_same_model_runs_in_other_ways(variants):
    assert variants["bfloat16"].specs["block.linear_0.weight"].dtype == "bfloat16"
    assert variants["autocast=float16"].specs["block.linear_0"].dtype == "float16"
    assert variants["inference"].inference and not variants["inference"].optimizers
    for label in ("layout=strided", "foreach", "fused", "maximize"):
        assert label.rpartition("=")[2] in variants[label].features(variants[label].stages[0])
    assert [variants["long=x.0"].specs[name].shape for name in "xy"] == [(3000, 5), (3000, 3)]


def test_values_move_but_not_those_of_a_target(variants):
    assert np.count_nonzero(batch(variants["zeros=x"])) == 10
    assert len(np.unique(batch(variants["ties=x"]))) < 12
    assert batch(variants["near_100=x"]).min() > 90
    assert batch(variants["near_minus_100=x"]).max() < -90
    assert batch(variants["large_mean=x"]).std() < batch(variants["large_mean=x"]).mean() / 1000
    assert [label for label in variants if label.endswith("=y")] == ["gradient=y"]


def test_no_variant_is_held_to_the_figures_of_the_original(variants):
    assert {judge(case, load_adapter("dygraph")).status for case in variants.values()} == {"pass"}


def test_a_sweep_finds_what_the_case_alone_does_not(tmp_path, monkeypatch):
    pytest.importorskip("paddle")
    monkeypatch.chdir(tmp_path)
    case_from(tmp_path, "{inputs: {x: {shape: [2, 3], requires_grad: true}}, model: [layer_norm]}")
    result = parity(
        "run", "case.yaml", "--sweep", "--adapters", "paddle", "--no-cache", "-j", 1, "-k", "frozen", "-k", "float64"
    )
    assert result.exit_code == 0, result.output
    results = {each.case: each for each in read_run("parity-report").results}
    frozen = results["case+frozen=layer_norm_0.weight"]
    assert (results["case+float64"].status, frozen.status) == ("pass", "known")
    assert f"--case {frozen.case} --adapters paddle --out parity-repeat --sweep" in frozen.command
