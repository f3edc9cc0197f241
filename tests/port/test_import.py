"""`parity import` writes a case only after its own kernels gave the module's output."""

from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from click.testing import CliRunner
from safetensors.numpy import load_file
from torch import nn

from harness.adapter.driver import Driver
from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.cli import main
from harness.errors import InputError
from harness.port.importing import import_model
from harness.store import read_run
from parity_adapters.torch.importing import CALLS


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
        self.position = nn.Parameter(torch.randn(1, 5, 4))
        self.head.weight = self.embed.weight
        self.head.bias.requires_grad_(False)

    def forward(self, ids):
        hidden = self.embed(ids) + self.position[:, :3]
        hidden += torch.arange(4.0)
        return {"logits": self.head(hidden), "mean": hidden.mean(1)}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def imported(model, inputs, folder):
    import_model(model, inputs, folder / "model.yaml")
    return load_cases(folder / "model.yaml")[0]


@pytest.mark.parametrize(
    ("make", "shape", "op"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 3, 8), "dropout"),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), (1, 2, 3, 3), "interpolate"),
        (lambda: nn.LSTM(4, 3, 2, bidirectional=True), (2, 5, 4), "lstm"),
        (lambda: nn.Sequential(nn.ConvTranspose2d(2, 4, 2), nn.GroupNorm(2, 4), nn.PReLU()), (2, 2, 3, 3), "prelu"),
    ],
)
def test_layers(make, shape, op, tmp_path):
    assert op in imported(make(), normal(*shape), tmp_path).ops


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(4, 4), nn.GRUCell(4, 4)

    def forward(self, x, labels):
        hidden = self.gru(*self.lstm(x[:, 0]))
        scores = torch.einsum("btd,bd->tb", x, hidden).T
        hidden_keys = (x[..., 0] > 0) & ~(x[..., 1] > 0) | (x[..., 2] > 1)
        loss = nn.functional.cross_entropy(scores.masked_fill(hidden_keys, -2.0), labels, torch.tensor([1.0, 2, 3]))
        return loss + nn.functional.mse_loss(hidden, x[:, 1], reduction="sum")


def test_cells_einsum_logic_and_losses(tmp_path):
    case = imported(Decoder(), (normal(5, 3, 4), np.array([0, 2, -100, 1, 1])), tmp_path)
    assert {"lstm", "gru", "matmul", "cross_entropy", "mse_loss"} <= set(case.ops)


def test_weights_of_a_binary_loss(tmp_path):
    loss = nn.BCELoss(torch.tensor([1.0, 2, 3]))
    case = imported(Function(lambda x: loss(x.sigmoid(), torch.ones(2, 3))), normal(2, 3), tmp_path)
    assert case.model[-1].op.weight == (1, 2, 3)


def test_batch_norm_that_is_called_twice_is_named(tmp_path):
    norm = nn.BatchNorm1d(4)
    with pytest.raises(InputError, match="running statistics that two calls share"):
        imported(nn.Sequential(norm, nn.Tanh(), norm), normal(3, 4), tmp_path)


def test_tied_frozen_and_bare_weights(tmp_path):
    model = Tied()
    case = imported(model, np.array([[1, 2, 6]]), tmp_path)
    assert {path: weight.frozen for path, weight in case.weights.items()} == {
        "embed.weight": False,
        "position.weight": False,
        "head_bias.weight": True,
    }
    np.testing.assert_equal(
        load_file(tmp_path / "model.safetensors")["embed.weight"], model.embed.weight.detach().numpy()
    )


def test_a_compiled_float64_module_on_a_reversed_array(tmp_path):
    model = Function(nn.Linear(3, 2).double())
    model.scale = torch.ones(3, dtype=torch.float64)
    model.register_forward_pre_hook(lambda module, inputs: inputs[0] * module.scale)
    case = imported(torch.compile(model), normal(2, 3)[::-1], tmp_path)
    assert (case.dtype, list(case.weights)) == ("float32", ["function.weight", "function.bias"])


def test_eval_mode_is_kept(tmp_path):
    case = imported(nn.BatchNorm1d(3).eval(), normal(2, 3), tmp_path)
    assert [step.training for step in case.stages[0].steps()] == [False]


def writes_into_views(x):
    y = x.new_zeros(3, 4)
    column = y[:, 2]
    y[:2, 1:] = x
    y[0].mul_(2)
    y[2, :2].fill_(-1)
    y[y > 1] = 0.5
    return y.T @ column


def writes_at_positions(x):
    order = x[0].argsort()
    y = torch.empty_like(x).index_copy_(1, order, x * 2).index_fill(1, order[:1], 3.0)
    y[order[:2] // 2, order[1:]] = x[1, :2]
    y = y.scatter(1, order[None, :2], x[:1, :2]).scatter(0, order[None, :1] * 0, -1.0)
    return y.index_put((order // 2,), x[0], accumulate=True)


def moves_elements(x):
    cube = x[:, None] * x[0, :, None]
    rows = cube[torch.tensor([1, 0]), :, torch.tensor([-1, 2])] + x[torch.tensor([True, True])]
    return cube.movedim(0, -1).diagonal(), x.unfold(1, 2, 1), rows, torch.cat([x[:0], x]), x.split([2, 0, 1], 1)[2]


def computes_with_integers(x):
    signs = (x > 0).int()
    counts = nn.functional.pad(signs.cumsum(-1), (1, 0), value=-3).clamp(-1, 2).abs()
    seen = (x > 0).any(0) ^ (x > -1).all(0)
    with torch.no_grad():
        scale = x.max(0).indices + torch.histc(x, 3, -1, 1) + torch.histc(counts.float(), 3, 0, 2)
    return x * counts[:, 1:] / 2 + (1.5 - signs) * scale + torch.where(seen, 2**x, -1) + x.max(x * x).clamp(x[0])


@pytest.mark.parametrize("function", [writes_into_views, writes_at_positions, moves_elements, computes_with_integers])
def test_the_case_has_the_functions_value_and_gradient(function, tmp_path):
    x = torch.tensor(normal(2, 3), requires_grad=True)
    case = imported(Function(function), x, tmp_path)
    with closing(Driver(case, load_adapter("dygraph"), "cpu").steps(recorded=False)) as steps:
        step = next(steps)
    outputs = function(x)
    expected = torch.cat([each.flatten() for each in outputs]) if isinstance(outputs, tuple) else outputs
    expected.backward(torch.tensor(step.feeds[0].upstream))
    np.testing.assert_allclose(step.record.places[0].values[step.loss], expected.detach(), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(step.record.places[0].gradients["x"], x.grad, rtol=1e-5, atol=1e-6)


def test_a_wrong_translation_is_refused_though_the_output_hides_it(tmp_path, monkeypatch):
    monkeypatch.setitem(CALLS, "sin", ("cos", None))
    with pytest.raises(InputError, match="its node 'sin' differs"):
        imported(Function(lambda x: x.sin() * 1e-6 + 5), normal(2, 3), tmp_path)


def writes_into_a_detached_view(x):
    y = x.clone()
    y.detach()[0].mul_(2)
    return y


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.ReLU(), Function(lambda x: x.cummax(0)[0])), r"cummax \(in 1\)"),
        (nn.Embedding(3, 2, scale_grad_by_freq=True), "embedding with scale_grad_by_freq=True"),
        (Function(lambda x: x if x.sum() > 0 else -x), "cannot capture"),
        (Function(lambda x: x.cummin(0)[0].tan() + x.flip(0).acosh()), "cummin .*; tan .*; acosh "),
        (Function(lambda x: x[x > 0].sum()), "index with a computed mask"),
        (Function(lambda x: x * x.sum().item()), "mul with a number that is read from a tensor"),
        (nn.Embedding(2, 2), "fails on these inputs: IndexError"),
        (Function(writes_into_a_detached_view), "its detached self"),
    ],
)
def test_what_cannot_be_expressed_is_named_and_nothing_is_written(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        imported(model, np.array([1, 2]) if isinstance(model, nn.Embedding) else normal(2, 3), tmp_path)
    assert not list(tmp_path.iterdir())


def test_existing_case_is_kept(tmp_path):
    (tmp_path / "model.yaml").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        imported(nn.Linear(3, 2), normal(2, 3), tmp_path)
    assert (tmp_path / "model.yaml").read_text() == "mine"


@pytest.mark.nightly
def test_resnet18_runs_on_four_adapters(tmp_path):
    pytest.importorskip("paddle")
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    import_model(transformers.ResNetForImageClassification(config), normal(2, 3, 64, 64), tmp_path / "resnet18.yaml")
    arguments = ["--adapters", "dygraph,static,torch,paddle", "--out", str(tmp_path / "report"), "--no-cache"]
    outcome = CliRunner().invoke(main, ["run", str(tmp_path / "resnet18.yaml"), *arguments])
    statuses = {result.adapter: result.status for result in read_run(tmp_path / "report").results}
    assert statuses == {"dygraph": "pass", "static": "pass", "torch": "pass", "paddle": "known"}, outcome.output
