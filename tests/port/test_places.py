"""Code that is arranged otherwise raises no alarm, and does not move the blame for a slip elsewhere."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from paddle import nn as pnn
from paddle.nn import functional as pf
from torch import nn
from torch.nn import functional as tf
from torch.nn.utils import rnn

from harness import assert_parity, check_parity
from support.port_models import in_paddle, in_torch, normal, only, training

TOKENS = normal(3, 5, 4)
OPTIMIZERS = training("SGD", "SGD", {"lr": 0.1}, {"learning_rate": 0.1})["optimizer"]


def parameter(*shape):
    return paddle.create_parameter(shape, "float32")


def members(layers, eps=1e-5):
    return {"a": layers.Linear(4, 4), "norm": layers.LayerNorm(4, eps), "b": layers.Linear(4, 4)}


def test_norm_before_or_after_taking_a_token():
    def check(forward, eps=1e-5):
        reference = in_torch(lambda self, x: self.b(self.norm(self.a(x))[:, 0]), **members(nn))
        return check_parity(reference, in_paddle(forward, **members(pnn, eps)), TOKENS)

    assert check(lambda self, x: self.b(self.norm(self.a(x)[:, 0]))).status == "pass"
    only(check(lambda self, x: self.b(self.norm(self.a(x.tanh())[:, 0]))), "input -> a", "forward", "tanh")
    only(check(lambda self, x: self.b(self.norm(self.a(x)[:, 0])), 1e-3), "a -> norm", "forward", "in norm", "epsilon")


def test_slip_after_a_packed_sequence():
    def packed(self, x, lengths):
        output, _ = self.gru(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return self.fc(rnn.pad_packed_sequence(output, batch_first=True)[0]).tanh()

    reference = in_torch(packed, gru=nn.GRU(4, 3), fc=nn.Linear(3, 2))
    port = in_paddle(
        lambda self, x, lengths: self.fc(self.gru(x, sequence_length=lengths)[0]),
        gru=pnn.GRU(4, 3),
        fc=pnn.Linear(3, 2),
    )
    only(check_parity(reference, port, (TOKENS, np.array([3, 5, 2]))), "fc -> output", "forward", "tanh")


def test_slip_is_placed_on_its_own_branch():
    reference = in_torch(lambda self, x: {"aux": self.a(x).relu(), "out": self.b(x)}, **members(nn))
    port = in_paddle(lambda self, x: {"aux": self.a(x), "out": self.b(x)}, **members(pnn))
    only(check_parity(reference, port, TOKENS), "a -> output", "forward", "output['aux']")


def test_slip_after_a_shared_layer_that_is_called_in_another_order():
    reference = in_torch(lambda self, x: self.b(self.a(x) - self.a(x * x)).tanh(), **members(nn))
    port = in_paddle(lambda self, x: self.b(-self.a(x * x) + self.a(x)), **members(pnn))
    only(check_parity(reference, port, TOKENS), "b -> output", "forward", "tanh")


def test_layer_scales_that_start_out_equal():
    def forward(self, x):
        return self.first * self.norm(self.a(x)) + self.second * self.b(x)

    def renamed(self, x):
        return self.ls1 * self.norm(self.a(x)) + self.ls2 * self.b(x)

    def check(eps):
        scales = {name: nn.Parameter(torch.full([4], 0.1)) for name in ("first", "second")}
        port = in_paddle(renamed, ls2=parameter(4), ls1=parameter(4), **members(pnn, eps))
        return check_parity(in_torch(forward, **scales, **members(nn)), port, TOKENS, optimizer=OPTIMIZERS, steps=2)

    assert check(1e-5).status == "pass"
    only(check(1e-3), "norm", "forward", "epsilon")


def test_graph_convolution_with_the_product_on_either_side_of_a_layer():
    layer = in_torch(lambda self, x, edges: edges @ (x @ self.weight), weight=nn.Parameter(torch.randn(4, 4)))
    reference = in_torch(lambda self, x, edges: self.conv(x, edges).relu(), conv=layer)
    port = in_paddle(lambda self, x, edges: pf.relu(self.fc(edges @ x)), fc=pnn.Linear(4, 4, bias_attr=False))
    assert_parity(reference, port, (normal(5, 4), normal(5, 5, seed=1)))


@pytest.mark.parametrize("order", [1, -1])
def test_convolutions_written_with_other_layers(order):
    text = in_torch(lambda self, x: self.conv(x[:, None])[..., 0], conv=nn.Conv2d(1, 3, (2, 4)))
    by_channel = in_paddle(lambda self, x: self.conv(x.transpose([0, 2, 1])), conv=pnn.Conv1D(4, 3, 2))
    assert_parity(*(text, by_channel)[::order], TOKENS, optimizer=OPTIMIZERS[::order], steps=2)
    patches = in_torch(lambda self, x: self.conv(x).flatten(2).mT, conv=nn.Conv2d(3, 5, 2, 2))
    unrolled = in_paddle(lambda self, x: self.fc(pf.unfold(x, 2, 2).transpose([0, 2, 1])), fc=pnn.Linear(12, 5))
    assert_parity(*(patches, unrolled)[::order], normal(2, 3, 4, 4), optimizer=OPTIMIZERS[::order], steps=2)


def test_norm_written_out_with_bare_parameters():
    port = in_paddle(lambda self, x: pf.layer_norm(x, 4) * self.g + self.b, b=parameter(4), g=parameter(4))
    assert_parity(nn.Sequential(nn.LayerNorm(4)), port, TOKENS)


def test_norms_of_a_constant():
    assert_parity(pnn.InstanceNorm2D(4), nn.InstanceNorm2d(4, affine=True), np.full((3, 4, 5, 5), 0.7, np.float32))
    reference = nn.Sequential(nn.Conv2d(4, 4, 1), nn.LayerNorm(5, 1e-12))
    port = pnn.Sequential(pnn.Conv2D(4, 4, 1), pnn.LayerNorm(5, 1e-12))
    assert_parity(reference, port, np.zeros((3, 4, 5, 5), np.float32))


def test_lost_precision_is_placed_at_its_layer():
    """Paddle's group norm takes the variance from raw moments."""
    reference, port = (layers.Sequential(layers.GroupNorm(2, 4), layers.Tanh()) for layers in (nn, pnn))
    only(check_parity(reference, port, 100 + normal(3, 4, 5, 5) / 100), "0", "forward", "loses precision")


def test_noise_from_other_functions_is_shared():
    reference = in_torch(lambda self, x: torch.distributions.Normal(self.a(x), 0.5).rsample(), **members(nn))
    port = in_paddle(lambda self, x: self.a(x) + paddle.normal(0.0, 0.5, x.shape), **members(pnn))
    assert_parity(reference, port, TOKENS)


def with_dropout(ours, theirs):
    reference = in_torch(ours, drop=nn.Dropout(0.3), **members(nn))
    return check_parity(reference, in_paddle(theirs, drop=pnn.Dropout(0.3), **members(pnn)), TOKENS)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda m, x: m.b(m.drop(m.a(x).relu())), lambda m, x: m.b(pf.relu(pf.dropout(m.a(x), 0.3)))),
        (lambda m, x: m.b(m.drop(m.a(x))[:, 0] * 3), lambda m, x: m.b(m.drop(3 * m.a(x)[:, 0]))),
        (lambda m, x: m.drop(torch.cat([m.a(x), x])), lambda m, x: paddle.concat([m.drop(m.a(x)), m.drop(x)])),
        (lambda m, x: (tf.dropout(y := m.a(x), 0.3, inplace=True), y)[1], lambda m, x: m.drop(m.a(x))),
    ],
)
def test_dropout_in_an_equivalent_place(ours, theirs):
    assert with_dropout(ours, theirs).status == "pass"


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (lambda m, x: m.norm(m.drop(x + m.a(x))), "the output of a, and the port to a tensor computed after a"),
        (lambda m, x: m.drop(m.norm(x + m.a(x))), "the port to the output of norm"),
        (lambda m, x: m.norm(x + m.a(m.drop(x))), "before the first layer"),
        (lambda m, x: m.norm(x + (y := m.a(x), m.drop(y))[0]), "does not go on to use"),
        (lambda m, x: m.norm(x + m.drop(m.drop(m.a(x)))), "the reference applies none"),
    ],
)
def test_misplaced_dropout(theirs, words):
    only(with_dropout(lambda m, x: m.norm(x + m.drop(m.a(x))), theirs), "drop", "forward", words)


def test_misplaced_dropout_beside_the_hidden_dropout_of_attention():
    reference = nn.Sequential(nn.LayerNorm(4), nn.Dropout(0.1), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))
    port = pnn.Sequential(pnn.Dropout(0.1), pnn.LayerNorm(4), pnn.TransformerEncoderLayer(4, 2, 8))
    only(check_parity(reference, port, TOKENS), "0", "forward", "not the place")
