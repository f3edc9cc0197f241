"""A third party's mistakes are named, never pass, and cost the other adapters nothing."""

import sys

import pytest
from click.testing import CliRunner

from harness.cli import main
from harness.runner.targets import default_labels
from harness.runner.workers import Workers
from support.projects import CASE

SOURCE = """
import dataclasses

import numpy as np

from harness import engine
from harness.adapter import Adapter, Trainer
from parity_adapters.own import Dygraph


def like_dygraph(**members):
    return type("Shaky", (Dygraph,), members)


def spoiled(method, spoil):
    def start(self, job):
        trainer = Dygraph.start(self, job)
        honest = getattr(trainer, method)
        setattr(trainer, method, lambda *arguments: spoil(honest(*arguments)))
        return trainer

    return like_dygraph(start=start)


def each(convert, arrays):
    return {path: array if array is None else convert(array) for path, array in arrays.items()}


def with_trace(record, **fields):
    return dataclasses.replace(record, places=[dataclasses.replace(record.places[0], **fields)])


class NotSubclass:
    pass


class NoStart(Adapter):
    framework, ops, optimizers, version = "numpy", (), (), str


class NoWeights(Trainer):
    step = None


BadFeature = like_dygraph(features=["clipping"])
BadMode = like_dygraph(mode="eager")
BadOp = like_dygraph(ops=["rellu"])
OpsMethod = like_dygraph(ops=lambda self: ["relu"])
Dotted = like_dygraph(framework="no.such")
VersionRaises = like_dygraph(version=lambda self: 1 / 0)
VersionTuple = like_dygraph(version=lambda self: (1, 0))
NoFlags = like_dygraph(prepare=lambda self, case, device: None)
NoTrainer = like_dygraph(start=lambda self, job: None)
HalfTrainer = like_dygraph(start=lambda self, job: NoWeights())
DictRecord = spoiled("step", vars)
Lists = spoiled("step", lambda record: with_trace(record, values=each(np.ndarray.tolist, record.places[0].values)))
Tensors = spoiled("step", lambda record: dataclasses.replace(record, gradients=each(engine.Tensor, record.gradients)))
NoLoss = spoiled("step", lambda record: with_trace(record, values={}))
NoInputGradient = spoiled("step", lambda record: with_trace(record, gradients={}))
NoGradients = spoiled("step", lambda record: dataclasses.replace(record, gradients={}))
Stranger = spoiled("step", lambda record: dataclasses.replace(record, gradients={**record.gradients, "w": None}))
MissingWeight = spoiled("weights", lambda weights: {"fc.weight": weights["fc.weight"]})
WeightList = spoiled("weights", lambda weights: list(weights.values()))
"""
AT_LOADING = {
    "absent:Adapter": "No module named 'absent'",
    "quitter:Adapter": "SystemExit: no licence",
    "shaky:Absent": "has no attribute 'Absent'",
    "shaky:NotSubclass": "not a subclass of harness.adapter.Adapter",
    "shaky:NoStart": "start",
    "shaky:BadFeature": "unknown feature 'clipping'; did you mean 'clip'?",
    "shaky:BadMode": "unknown mode 'eager'",
    "shaky:OpsMethod": "`ops` is not a collection of names",
    "shaky:Dotted": "top-level module",
}
AT_WORK = {
    "VersionRaises": "version() raised ZeroDivisionError",
    "VersionTuple": "version() gave a tuple, not a str",
    "NoFlags": "prepare() gave None",
    "NoTrainer": "start() gave None, not a Trainer",
    "HalfTrainer": "weights",
    "DictRecord": "step() gave a dict, not a Record",
    "Lists": "Trace.values['x'] is a list, not a NumPy array",
    "Tensors": "Record.gradients['fc.weight'] is a harness.engine.tensor.Tensor, not a NumPy array",
    "NoLoss": "Trace.values lacks loss",
    "NoInputGradient": "Trace.gradients lacks x",
    "NoGradients": "Record.gradients lacks fc.weight, fc.bias",
    "Stranger": "'w', which is not a parameter",
    "MissingWeight": "weights() lacks fc.bias",
    "WeightList": "weights() gave a list",
}


@pytest.fixture
def shaky(project):
    (project.site / "shaky.py").write_text(SOURCE)
    (project.site / "quitter.py").write_text("raise SystemExit('no licence')")
    project.write("a", text=CASE.replace("[4, 3]", "[4, 3], requires_grad: true"))
    yield project
    sys.modules.pop("shaky", None)


@pytest.mark.parametrize(("value", "problem"), AT_LOADING.items())
def test_one_that_cannot_be_loaded_is_refused_by_name_or_else_left_out(shaky, monkeypatch, value, problem):
    shaky.install("vendor", {"mine": value})
    monkeypatch.setattr(Workers, "start_early", lambda *_: None)
    for command in (["run", "--adapters", "dygraph,mine"], ["conformance", "mine"]):
        outcome = CliRunner().invoke(main, command, catch_exceptions=False)
        assert outcome.exit_code == 2
        assert problem in outcome.stderr.partition("the adapter 'mine' of the package vendor is broken: ")[2]
    warnings = []
    labels = default_labels(warnings.append)
    assert ("dygraph" in labels, "mine" in labels, len(warnings)) == (True, False, 1)


def test_malformed_answers_are_errors_of_that_adapter_alone(shaky):
    shaky.install("vendor", {name: f"shaky:{name}" for name in AT_WORK})
    outcome = shaky.run("--adapters", ",".join([*AT_WORK, "dygraph"]), "-j", "1", "--no-rerun")
    assert (outcome.exit_code, "Traceback" in outcome.output) == (1, False)
    *broken, sound = shaky.report().results
    assert sound.status == "pass"
    for result, (name, problem) in zip(broken, AT_WORK.items(), strict=True):
        assert (result.status, result.findings) == ("error", [])
        assert problem in result.reason.partition(f"the adapter '{name}' of the package vendor is broken: ")[2]


def test_a_name_that_two_packages_claim_is_refused_and_spares_its_twin(shaky):
    shaky.install("vendor", {"dygraph": "shaky:NoTrainer"})
    outcome = shaky.run("--adapters", "dygraph")
    assert outcome.exit_code == 2
    assert "the packages parity-harness and vendor each have an adapter named 'dygraph'" in outcome.stderr
    assert shaky.run("--adapters", "static").exit_code == 0
    assert shaky.statuses() == {"a": "pass"}


def test_conformance_refuses_an_op_that_does_not_exist(shaky):
    shaky.install("vendor", {"mine": "shaky:BadOp"})
    outcome = CliRunner().invoke(main, ["conformance", "mine"], catch_exceptions=False)
    assert outcome.exit_code == 2
    assert "'mine' of the package vendor is broken: unknown op 'rellu'; did you mean 'relu'?" in outcome.stderr
