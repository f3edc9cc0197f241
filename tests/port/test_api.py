"""The arguments of `check_parity`, known differences, and what it leaves behind."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from click.testing import CliRunner
from paddle import nn as pnn
from safetensors.numpy import load_file
from torch import nn

from harness import assert_parity, check_parity
from harness.cli import main
from harness.errors import InputError
from harness.store import read_run
from support.port_models import encoders, in_paddle, in_torch, lstms, normal, training

X = normal(4, 5)


def normed(**settings):
    reference = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4))
    return reference, pnn.Sequential(pnn.Linear(5, 4), pnn.BatchNorm1D(4, **settings))


def test_importing_the_package_loads_no_array_library():
    code = "import harness, sys; sys.exit(bool({'numpy', 'torch', 'paddle'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_known_difference_raises_only_if_strict():
    result = assert_parity(*normed(), X, **training())
    (finding,) = result.findings
    assert (result.status, finding.known.id, finding.steps) == ("known", "paddle-biased-running-variance", 3)
    with pytest.raises(AssertionError, match="divides by n"):
        assert_parity(*normed(), X, strict=True)


def test_known_difference_hides_no_slip_in_its_layer():
    for settings, word in (({"momentum": 0.89}, "momentum"), ({"epsilon": 1e-4}, "epsilon")):
        with pytest.raises(AssertionError, match=word):
            assert_parity(*normed(**settings), X)


def test_slip_that_mimics_another_frameworks_difference_is_not_known():
    def biased(self, x):
        self.running_mean.lerp_(x.detach().mean(0), 0.1)
        self.running_var.lerp_(x.detach().var(0, correction=0), 0.1)
        return nn.functional.batch_norm(x, None, None, self.weight, self.bias, training=True)

    result = check_parity(nn.BatchNorm1d(5), type("Biased", (nn.BatchNorm1d,), {"forward": biased})(5), X)
    assert (result.status, result.findings[0].variant) == ("fail", "biased_running_variance")


def test_known_differences_of_an_optimizer_and_a_loss():
    options = training("RMSprop", "RMSProp", theirs={"learning_rate": 0.01, "rho": 0.99, "epsilon": 1e-8})
    options |= {"targets": np.array([1, -100, 2, 0])}
    ids = ["paddle-cross-entropy-mean-counts-ignored", "paddle-rmsprop-epsilon-inside-root"]
    raised = check_parity(nn.Linear(5, 4), pnn.Linear(5, 4), X, **options)
    assert raised.status == "fail" and "class weights of one" in raised.reason and "0.25 in the loss" in raised.reason
    assert all(f"allow=[{name!r}]" in each.message for name, each in zip(ids, raised.findings, strict=True))
    result = check_parity(nn.Linear(5, 4), pnn.Linear(5, 4), X, allow=ids, **options)
    assert result.status == "known"
    assert [finding.variant for finding in result.findings] == ["mean_counts_ignored", "epsilon_inside_root"]


def test_models_and_optimizers_are_left_as_they_were():
    models = normed()
    optimizers = [make(model) for make, model in zip(training()["optimizer"], models, strict=True)]
    before = [{key: value.numpy().copy() for key, value in model.state_dict().items()} for model in models]
    assert_parity(*models, X, mode="eval", optimizer=optimizers)
    for model, state in zip(models, before, strict=True):
        np.testing.assert_equal({key: value.numpy().copy() for key, value in model.state_dict().items()}, state)
        assert model.training and all(parameter.grad is None for parameter in model.parameters())
    assert not optimizers[0].state and not optimizers[1].state_dict()
    assert (torch.get_default_dtype(), paddle.get_default_dtype()) == (torch.float32, "float32")


def test_losses_are_those_of_the_references_own_training():
    reference, options = nn.Linear(5, 4), training("SGD", "SGD", {"lr": 0.5}, {"learning_rate": 0.5})
    batches = [(normal(4, 5, seed=seed), options["targets"]) for seed in range(4)]
    result = assert_parity(reference, pnn.Linear(5, 4), batches=iter(batches), **options | {"targets": None})
    optimizer, losses = options["optimizer"][0](reference), []
    for x, label in batches:
        optimizer.zero_grad()
        loss = options["loss"][0](reference(torch.from_numpy(x)), torch.from_numpy(label))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(result.losses, losses, rtol=1e-5)


@pytest.mark.parametrize(("pair", "x"), [(encoders, normal(2, 3, 8)), (lstms, normal(2, 3, 6))])
def test_saved_weights_load_into_the_port(pair, x, tmp_path):
    reference, port = pair()
    assert check_parity(reference, port, x, copy_weights=False).findings[0].variant == "weights"
    assert_parity(reference, port, x, save_weights=tmp_path / "port.safetensors")
    assert port.set_state_dict(load_file(tmp_path / "port.safetensors")) == ([], [])
    assert_parity(reference, port, x, copy_weights=False)
    port.eval()
    outputs = reference.eval()(torch.from_numpy(x))[0], port(paddle.to_tensor(x))[0]
    np.testing.assert_allclose(outputs[1].numpy(), outputs[0].detach(), atol=1e-5)


def test_unpaired_weight_is_listed_and_can_be_left_out():
    reference, port = normed()
    port[0] = pnn.Linear(5, 4, bias_attr=False)
    nn.init.zeros_(reference[0].bias)
    assert "pairs={'0.bias': None}" in check_parity(reference, port, X, mode="eval").reason
    assert_parity(reference, port, X, mode="eval", pairs={"0.bias": None})


@pytest.mark.parametrize("pairs", [{"a": "b", "b": "a"}, {"a.weight": "b.weight", "a.bias": "b.bias"}])
def test_stated_pairs_outrank_names(pairs):
    reference = in_torch(lambda self, x: self.b(self.a(x).tanh()), a=nn.Linear(5, 5), b=nn.Linear(5, 5))
    port = in_paddle(lambda self, x: self.a(self.b(x).tanh()), a=pnn.Linear(5, 5), b=pnn.Linear(5, 5))
    assert check_parity(reference, port, X).status == "fail"
    assert_parity(reference, port, X, pairs=pairs)


def test_randomness_that_cannot_be_aligned_is_no_pass():
    model = in_torch(lambda self, x: x * torch.empty_like(x).exponential_())
    with pytest.raises(AssertionError, match="unsupported"):
        assert_parity(model, model, X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": None}, "either inputs"),
        ({"inputs": [1.0]}, "NumPy array"),
        ({"inputs": normal(4, 3)}, "reference cannot run"),
        ({"inputs": X * np.nan}, "only NaN"),
        ({"port": "model.py"}, "expected a paddle or torch model"),
        ({"mode": "test"}, "unknown mode"),
        ({"steps": 0}, "at least 1"),
        ({"targets": X}, "no loss"),
        ({"loss": (nn.MSELoss(),)}, "must be a pair"),
        ({"loss": nn.MSELoss(), "targets": normal(4, 4)}, "its loss is torch's"),
        ({"optimizer": lambda model: torch.optim.SGD(model.parameters())}, "port's optimizer"),
        ({"pairs": {"0.wieght": None}}, "did you mean '0.weight'"),
        ({"pairs": {"0": "1"}}, "differ in shape"),
    ],
)
def test_bad_arguments(options, message):
    reference, port = normed()
    with pytest.raises(InputError, match=message):
        check_parity(**{"reference": reference, "port": port, "inputs": X} | options)


def test_command_adds_each_check_to_one_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(
        "import paddle, torch\n"
        "def ours(): return torch.nn.LayerNorm(4)\n"
        "def right(): return paddle.nn.LayerNorm(4)\n"
        "def wrong(): return paddle.nn.LayerNorm(4, 1e-3)\n"
        "def broken(): raise KeyError('oops')\n"
    )

    def port(name, *options):
        return CliRunner().invoke(main, ["port", "mine.py:ours", f"mine.py:{name}", *options])

    assert [port(name, "--input", "2,4").exit_code for name in ("right", "wrong", "right")] == [0, 1, 0]
    statuses = {result.case: result.status for result in read_run("parity-report").results}
    assert statuses == {"ours against right": "pass", "ours against wrong": "fail"}
    assert CliRunner().invoke(main, ["gate", "parity-report"]).exit_code == 1
    for outcome, words in (
        (port("right"), "no inputs"),
        (port("rihgt", "--input", "2,4"), "did you mean 'right'"),
        (port("broken", "--input", "2,4"), "KeyError"),
        (port("right", "--input", "2,x"), "neither"),
    ):
        assert outcome.exit_code == 2 and words in outcome.output
