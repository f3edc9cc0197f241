"""The engine's adapters, on what the shipped cases cannot show. Those cases test the rest."""

import pytest

from harness.adapter import Job
from harness.adapter.registry import load_adapter
from harness.case.feeds import Feeds
from harness.case.load import load_cases
from harness.verdict import judge
from parity_adapters import own
from support.cases import case_from
from support.strict_array import StandIn

INPUTS = """
inputs:
  ids: {shape: [4, 3], dtype: int64, high: 9}
  label: {shape: [4], dtype: int64, high: 3}
model:
  - {op: embedding, num_embeddings: 9, embedding_dim: 2, sparse: true}
  - flatten
  - batch_norm
  - {op: dropout, p: 0.3}
  - {op: linear, name: logits, out_features: 3}
  - mean
  - {op: lt, name: negative, other: 0}
  - {op: cond, name: gated, inputs: [logits], if: negative, then: [{op: linear, out_features: 3}]}
  - {op: cross_entropy, name: loss, inputs: [gated, label]}
"""
PHASES = """
train: {steps: 2, places: 2, optimizer: {type: adam, lr: 0.01}, loader: {samples: 16}}
phases:
  - {name: first, save: {as: checkpoint}}
  - {name: second, load: {from: first, as: checkpoint}, save: {as: model, output: gated}}
  - {name: third, load: {from: second, as: model}}
"""
ALTERNATING = """
  - {op: mean, name: other, inputs: [gated]}
train:
  steps: 4
  alternate:
    - {loss: loss, optimizer: {type: adam}}
    - {loss: other, optimizer: {type: sgd}}
"""
ADAPTERS = {"dygraph": own.Dygraph, "static": own.Static, "to-static": own.ToStatic}


def case_of(text, folder):
    (folder / "case.yaml").write_text(text)
    (case,) = load_cases(folder / "case.yaml")
    return case


@pytest.mark.parametrize("name", ADAPTERS)
@pytest.mark.parametrize("training", [PHASES, ALTERNATING], ids=["phases", "alternating"])
def test_a_case_passes_on_stand_in_devices(tmp_path, name, training):
    class OnStandIn(ADAPTERS[name]):
        twin = None

        def places(self, job):
            return [StandIn(index=index) for index in range(job.stage.places)]

    OnStandIn.name = name
    result = judge(case_of(INPUTS + training, tmp_path), OnStandIn())
    assert (result.status, result.reason) == ("pass", None)


def test_static_chooses_its_objective_as_it_runs(tmp_path, monkeypatch):
    case, ran = case_of(INPUTS + ALTERNATING, tmp_path), []
    (stage,), run = case.stages, own.static.engine.Executor.run_parallel
    monkeypatch.setattr(
        own.static.engine.Executor,
        "run_parallel",
        lambda executor, program, *rest: ran.append(program) or run(executor, program, *rest),
    )
    trainer = own.Static().start(Job(case, stage, "cpu", case.initial_weights(), recorded=False))
    for step in stage.steps():
        trainer.step(step, [Feeds(case, stage).at(step, 0)])
    (program,) = set(ran)
    assert program.op_names().count("update") == 2
    assert not any(line.startswith("update") for line in str(program).splitlines())


def test_a_model_that_fixes_its_batch_size_still_runs_static(tmp_path):
    text = "inputs: {x: {shape: [4, 3]}}\nmodel: [{op: reshape, shape: [2, 6]}, {op: linear, out_features: 2}]"
    adapter = own.Static()
    adapter.name = "static"
    assert judge(case_of(text, tmp_path), adapter).status == "pass"


def test_to_static_does_not_pass_without_a_program(tmp_path, monkeypatch):
    monkeypatch.setattr(own.dygraph.engine, "to_static", lambda layer: layer)
    adapter = own.ToStatic()
    adapter.name = "to-static"
    result = judge(case_of(INPUTS, tmp_path), adapter)
    assert result.status == "error"
    assert "did not run a program" in result.reason


@pytest.mark.parametrize("adapter", ["static", "to-static"])
def test_a_batch_of_one_may_be_squeezed_away(adapter):
    case = case_from("inputs: {x: {shape: [1, 3], requires_grad: true}}\nmodel: [squeeze, tanh]")
    assert judge(case, load_adapter(adapter)).status == "pass"
