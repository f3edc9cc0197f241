"""Each model runs in its own dtype, with its own hooks, dropout and needs for gradients. Each pair has two forms."""

import os
import random
import sys

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as tf
from torch.utils.checkpoint import checkpoint

from harness import assert_parity, check_parity
from harness.cli import main
from harness.errors import InputError
from harness.port import KnownDifferenceWarning, summary
from harness.store import read_run
from support.port_models import in_paddle, in_torch, normal

X = torch.from_numpy(normal(16, 6))
PAIRS = []


def pair(check, *words):
    """A function from whether it has the slip to the arguments, and what the one finding says."""

    def register(make):
        PAIRS.append(pytest.param(make, check, words, id=make.__name__))

    return register


def mlp(between=torch.tanh, last=lambda y: y, **members):
    torch.manual_seed(1)
    layers = {"first": nn.Linear(6, 12), "second": nn.Linear(12, 5)}
    return in_torch(lambda self, x: last(self.second(between(self.first(x)))), **layers, **members)


def with_backward(forward, backward):
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            return backward(*context.saved_tensors, gradient)

    return Own.apply


@pair("maths", "backward pass", "between first", "and second")
def kernel_for_float32_alone(slip):
    fast = with_backward(torch.tanh, lambda x, gradient: gradient * (1 - x.tanh() ** (1 if slip else 2)))
    return mlp(), mlp(lambda x: fast(x) if x.dtype == torch.float32 else x.tanh()), X


@pair("maths", "tanh and the port sigmoid")
def path_for_bfloat16_alone(slip):
    port = mlp(lambda x: x.sigmoid() if slip and x.dtype == torch.bfloat16 else x.tanh())
    return mlp().bfloat16(), port.bfloat16(), X.bfloat16()


@pair("precision", "the square (pow) overflows float16")
def square_in_float16(slip):
    def normed(dtype):
        return mlp(lambda x: (x.to(dtype) / (x.to(dtype) ** 2).mean(-1, True).sqrt()).half()).half()

    return normed(torch.float32), normed(torch.float16 if slip else torch.float32), (500 * X).half()


@pair("maths", "1.0005 times")
def autocast(slip):
    port = mlp(last=lambda y: y.float() * (1.0005 if slip else 1))
    port.forward = torch.autocast("cpu", torch.bfloat16)(port.forward)
    return mlp(), port, X


@pair("maths", "epsilon is 1e-05")
def weights_in_bfloat16(slip):
    return (
        mlp(norm := nn.LayerNorm(12), norm=norm),
        mlp(n := nn.LayerNorm(12, 1e-5 + slip * 1e-6), norm=n).bfloat16(),
        X,
    )


@pair("precision", "to_copy", "float16")
def stray_cast_in_float32(slip):
    return mlp(), mlp(lambda x: x.tanh().half().float() if slip else x.tanh().double().float()), X


@pair("precision", "% of the port's updates are lost")
def small_updates(slip):
    options = {"optimizer": lambda model: torch.optim.Adam(model.parameters(), 1e-5)}
    return mlp(), mlp().to(torch.bfloat16 if slip else torch.float32), X, options


@pair("maths", "without gradients")
def fast_path_of_the_encoder(slip):
    def encoder(batch_first):
        def forward(self, x, mask):
            return self.layer(x, mask) if batch_first else self.layer(x.swapaxes(0, 1), mask).swapaxes(0, 1)

        return in_torch(forward, layer=nn.TransformerEncoderLayer(6, 2, 8, batch_first=batch_first)).eval()

    return encoder(False), encoder(slip), (X.view(4, 4, 6), -torch.rand(4, 4).triu(1))


@pair("plain", "compiled form")
def backend_of_the_compiler(slip):
    def backend(graph, examples):
        for node in graph.graph.nodes:
            node.target = torch.erf if slip and node.target is torch.tanh else node.target
        graph.recompile()
        return graph

    torch.compiler.reset()
    port = mlp()
    port.compile(backend=backend)
    return mlp(), port, X


@pair("maths", "ignores the gradient that it is fed")
def loss_that_takes_its_gradient_for_one(slip):
    own = with_backward(lambda y: y.exp().sum(), lambda y, gradient: y.exp() * (1 if slip else gradient))
    return mlp(), mlp(), X, {"loss": (lambda y: y.exp().sum(), own)}


@pair("maths", "another dropout mask")
def checkpoint_and_dropout(slip):
    port = mlp(lambda x: checkpoint(nn.Dropout(0.2), x, use_reentrant=True, preserve_rng_state=not slip))
    return mlp(nn.Dropout(0.2)), port, X


@pair("maths", "inner.weight.grad", "missing in the port", "needs no gradient")
def checkpoint_behind_a_frozen_layer(slip):
    def tuned(reentrant):
        inner = nn.Linear(12, 12)
        model = mlp(lambda x: checkpoint(inner, x, use_reentrant=reentrant), inner=inner)
        model.first.requires_grad_(False)
        return model

    return tuned(False), tuned(slip), X


@pair("maths", "second.bias.grad", "0.5 times")
def hook_on_a_weight(slip):
    port = mlp()
    port.second.bias.register_hook(lambda gradient: gradient / (1 + slip))
    return mlp(), port, X


@pair("maths", "in first", "bias")
def forward_that_is_a_closure(slip):
    port = mlp()
    port.first.forward = lambda x: tf.linear(x, port.first.weight) + port.first.bias * (not slip)
    return mlp(), port, X


@pair("maths", "output[1].scale")
def distribution_as_output(slip):
    def head(positive):
        return mlp(last=lambda y: (y, torch.distributions.Normal(y, positive(y))))

    return head(tf.softplus), head(torch.exp if slip else tf.softplus), X


@pair("maths", "between second")
def huge_outputs(slip):
    return mlp(last=lambda y: y - 3e9), mlp(last=lambda y: y - (1e13 if slip else 3e9)), X


@pair("maths", "1.0001 times")
def small_outputs_beside_banned_ones(slip):
    def banning(factor):
        return mlp(last=lambda y: (y * factor).masked_fill(torch.arange(5) == 0, -1e9).detach())

    return banning(1), banning(1.0001 if slip else 1), X


@pair("maths", "first.weight does not hold")
def merged_low_rank_adapter(slip):
    down, up, port = nn.Linear(6, 2, bias=False), nn.Linear(2, 12, bias=False), mlp()
    reference = in_torch(
        lambda self, x: self.net.second((self.net.first(x) + self.up(self.down(x))).tanh()),
        net=mlp(),
        down=down,
        up=up,
    )
    port.first.weight.data += (up.weight @ down.weight).detach() * (1.001 if slip else 1)
    return reference, port, X, {"mode": "eval", "copy_weights": False}


@pair("maths", "loaded transposed")
def one_weight_loaded_wrongly(slip):
    reference, port = (mlp(inner := (torch.manual_seed(2), nn.Linear(12, 12))[1], inner=inner) for _ in range(2))
    port.inner.weight.data = port.inner.weight.data.T.clone() if slip else port.inner.weight.data
    return reference, port, X


@pair("maths", "starts at 1 in the reference and at 0.1")
def constant_start(slip):
    norms = nn.LayerNorm(12), nn.LayerNorm(12)
    nn.init.constant_(norms[1].weight, 0.1 if slip else 1)
    return mlp(norms[0], norm=norms[0]), mlp(norms[1], norm=norms[1]), X


@pair("maths", "backward pass")
def plain_functions(slip):
    fused = with_backward(
        lambda x: x.softmax(-1), lambda x, g: (p := x.softmax(-1)) * (g - (g * p).sum(-1, True) * (not slip))
    )
    return lambda x: x.exp() / x.exp().sum(-1, True), fused, X.bfloat16()


@pair("maths", "times the reference's")
def ties_among_experts(slip):
    def routed(factor):
        def forward(x):
            weights, chosen = x.softmax(-1).topk(2)
            return torch.zeros_like(x).scatter(1, chosen, weights * factor)

        return mlp(forward)

    return routed(1), routed(1.001 if slip else 1).bfloat16(), torch.from_numpy(normal(400, 6)) / 50


@pair("maths", "1.001 times")
def scalars_and_constants(slip):
    def scaled(factor):
        return mlp(lambda x: x / x.abs().max().item() * torch.tensor(0.1, dtype=x.dtype) * factor)

    return scaled(1), scaled(1.001 if slip else 1).bfloat16(), X


@pair("maths", "first")
def write_through_numpy(slip):
    def doubled(x):
        copy = x.clone()
        copy.detach().numpy()[:, 0] *= 2.01 if slip else 2
        return copy.detach()

    return mlp(lambda x: (x * torch.tensor([2.0] + [1.0] * 11)).detach()), mlp(doubled), X


@pair("maths", "1.0001 times")
def complex_rotation(slip):
    def by_complex(x):
        return torch.view_as_real(torch.view_as_complex(x.float().view(-1, 6, 2)) * 1j).flatten(1).to(x.dtype)

    port = mlp(lambda x: torch.stack([-x[:, 1::2], x[:, ::2]], -1).flatten(1) * (1.0001 if slip else 1))
    return mlp(by_complex).bfloat16(), port.bfloat16(), X.bfloat16()


@pair("maths", "the clipping differs", "the port does not clip")
def clipping_before_the_step(slip):
    def clipped(model):
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        optimizer.register_step_pre_hook(lambda *_: (nn.utils.clip_grad_norm_(model.parameters(), 0.1), None)[1])
        return optimizer

    return mlp(), mlp(), X, {"optimizer": (clipped, (lambda m: torch.optim.AdamW(m.parameters())) if slip else clipped)}


@pair("maths", "call 2 of 3")
def layer_that_runs_three_times(slip):
    def looped(factor):
        def forward(self, x):
            for turn in range(3):
                x = self.cell(x).tanh() * (factor if turn == 1 else 1)
            return x

        return in_torch(forward, cell=nn.Linear(6, 6))

    return looped(1), looped(0.9 if slip else 1), X


@pair("precision", "the port loses precision")
def paddle_kernel_for_float32_alone(slip):
    def forward(self, x):
        y = self.fc(x)
        return y.tanh() if y.dtype == paddle.float64 or not slip else y.clip(-1, 1)

    return (
        in_torch(lambda self, x: self.fc(x).tanh(), fc=nn.Linear(6, 4)),
        in_paddle(forward, fc=paddle.nn.Linear(6, 4)),
        X,
    )


@pair("maths", "0.5 times")
def hook_in_paddle(slip):
    port = paddle.nn.Linear(6, 4)
    port.weight.register_hook(lambda gradient: gradient / (1 + slip))
    return nn.Linear(6, 4), port, paddle.to_tensor(X.numpy())


@pair("maths", "1.0001 times", "without gradients")
def path_for_inference_alone(slip):
    port = mlp(
        lambda x: (
            x.tanh()
            if torch.is_grad_enabled()
            else (x.float().sinh() / x.float().cosh() * (1 + slip * 1e-4)).to(x.dtype)
        )
    )
    return mlp().bfloat16(), port.bfloat16(), torch.from_numpy(normal(64, 6)).bfloat16(), {"mode": "eval"}


@pair("maths", "no gradient, and the other side a gradient of zeros")
def idle_weight_that_decays(slip):
    def model(touches):
        spare = nn.Parameter(torch.ones(3))
        return mlp(last=lambda y: y + 0 * spare.sum() if touches else y, spare=spare)

    return model(False), model(slip), X, {"optimizer": lambda model: torch.optim.AdamW(model.parameters())}


@pair("maths", "returns no tensor")
def nothing_returned(slip):
    return mlp(), mlp(last=lambda y: None if slip else y), X


@pair("maths", "the same mask or noise more than once")
def seeded_before_each_dropout(slip):
    def dropped(x, seeds):
        return tf.dropout(x + 0 * torch.manual_seed(0).initial_seed() if seeds else x, 0.3)

    return (
        mlp(lambda x: dropped(dropped(x, False).sin(), False)),
        mlp(lambda x: dropped(dropped(x, slip).sin(), slip)),
        X,
    )


@pair("maths", "between first", "only the port multiplies by 1.0001")
def forward_hook(slip):
    port = mlp()
    port.first.register_forward_hook(lambda module, inputs, y: y * (1.0001 if slip else 1))
    return mlp(), port, X


@pair("maths", "0.99866 times")
def constant_that_both_sides_store_in_bfloat16(slip):
    reference = mlp(lambda x: x * torch.tensor(3072**0.5, dtype=x.dtype))
    return reference.bfloat16(), mlp(lambda x: x * (3072**0.5 if slip else 55.5)).bfloat16(), X.bfloat16()


@pytest.mark.parametrize(("make", "check", "words"), PAIRS)
def test_pair(make, check, words):
    def checked(slip):
        reference, port, inputs, *options = make(slip)
        return check_parity(reference, port, inputs, **dict(*options))

    right, wrong = checked(False), checked(True)
    assert right.status == "pass", summary(right)
    assert [finding.check for finding in wrong.findings] == [check] and wrong.status == "fail", summary(wrong)
    assert all(word in wrong.reason for word in words), wrong.reason


def test_wrong_kernel_is_the_third_answer():
    def tanh(x):
        return (x.double().sinh() / x.double().cosh() * (1.01 if x.dtype == torch.bfloat16 else 1)).to(x.dtype)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("tanh", tanh, "CPU")
        result = check_parity(mlp(), mlp().bfloat16(), X)
    assert [(each.check, each.op) for each in result.findings] == [("audit", "tanh")], summary(result)
    assert "A kernel of the port is wrong" in result.reason


def test_models_gradients_and_generators_are_left_as_they_were():
    def forward(self, x):
        self.calls.append(random.random() + np.random.random())
        return self.drop(self.norm(self.fc(x)))

    def state():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    model = in_torch(forward, fc=nn.Linear(6, 4), norm=nn.BatchNorm1d(4), drop=nn.Dropout(), calls=[])
    model.fc.bias.grad = held = torch.ones(4)
    before, weights, address = (
        state(),
        {key: each.clone() for key, each in model.state_dict().items()},
        model.fc.weight.data_ptr(),
    )
    result = assert_parity(model, model, X, optimizer=lambda model: torch.optim.SGD(model.parameters(), 0.1))
    assert "same masks" in result.scope["Randomness"] and "3 steps" in summary(result)
    assert state() == before and model.calls == [] and model.fc.weight.data_ptr() == address
    assert model.fc.bias.grad is held and model.fc.weight.grad is None and held.tolist() == [1] * 4
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_paddle_model_keeps_its_dtype_and_gradients():
    model = paddle.nn.Linear(6, 4)
    model(paddle.ones([1, 6])).sum().backward()
    assert_parity(nn.Linear(6, 4), model, X)
    assert model.weight.dtype == paddle.float32 and model.bias.grad.tolist() == [1] * 4
    model(paddle.ones([1, 6])).sum().backward()
    assert model.bias.grad.tolist() == [2] * 4


def test_gradients_that_are_all_nan_are_no_pass():
    model = mlp(last=lambda y: (y - y).sqrt() * y)
    with pytest.raises(InputError, match="every gradient"):
        check_parity(model, model, X)


@pytest.mark.parametrize("keeps", [lambda u, p: u > p, lambda u, p: u < 1 - p])
def test_dropout_written_by_hand_shares_its_mask(keeps):
    def by_hand(rate):
        return mlp(lambda x: x * keeps(torch.rand_like(x), rate) / 0.75)

    assert check_parity(mlp(nn.Dropout(0.25)), by_hand(0.25), X) and check_parity(
        by_hand(0.25), mlp(nn.Dropout(0.25)), X
    )
    assert not check_parity(mlp(nn.Dropout(0.25)), by_hand(0.3), X)


def test_own_generator_is_no_pass():
    generator = np.random.default_rng(0)
    model = mlp(lambda x: x + generator.random())
    assert check_parity(model, model, X).status == "unsupported"


def test_recorded_difference_in_a_buffer_warns_unless_it_is_allowed(recwarn):
    models = nn.BatchNorm1d(6), paddle.nn.BatchNorm1D(6)
    assert assert_parity(*models, X, allow=["paddle-biased-running-variance"]).status == "known"
    assert not [each for each in recwarn if each.category is KnownDifferenceWarning]
    with pytest.warns(KnownDifferenceWarning, match="divides by n"):
        assert_parity(*models, X)
    with pytest.raises(InputError, match="did you mean 'paddle-biased-running-variance'"):
        assert_parity(*models, X, allow=["paddle-biased-running-varience"])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_command_survives_a_crash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(
        "import os, signal, torch\n"
        "class Dies(torch.nn.Tanh):\n"
        "    def forward(self, x):\n"
        "        return x.tanh() if os.path.exists('mended') else signal.raise_signal(signal.SIGSEGV)\n"
    )
    arguments = ["port", "torch.nn:Tanh", "mine.py:Dies", "--input", "2,4"]
    outcome = CliRunner().invoke(main, arguments)
    (result,) = read_run("parity-report").results
    assert (outcome.exit_code, result.status) == (1, "crash") and "SIGSEGV" in outcome.output
    assert result.findings[0].source.endswith("mine.py:4")
    (tmp_path / "mended").touch()
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert [each.status for each in read_run("parity-report").results] == ["pass"]


def test_unrelated_gradients_of_two_shapes_are_not_given_as_the_cause():
    def recurrent(between):
        torch.manual_seed(0)
        layers = {"gru": nn.GRU(6, 6, batch_first=True), "norm": nn.LayerNorm(6)}
        return in_torch(lambda self, x: self.norm(between(self.gru(x)[0])), **layers)

    leaking = recurrent(lambda h: 0.999 * h + 0.001 * h.detach())
    (finding,) = check_parity(recurrent(lambda h: h), leaking, inputs=(X.view(2, 8, 6),)).findings
    assert (finding.phase, finding.node) == ("backward", "gru -> norm")
    assert finding.variant != "shape"
