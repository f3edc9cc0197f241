"""Differences outside the weights' gradients: in state, outputs and settings. The user's own state stays as it is."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from paddle import nn as pnn
from torch import nn

from harness import assert_parity, check_parity
from parity_recorder.paddle.optimizers import settings_of
from parity_recorder.products import is_product
from support.port_models import normal

X = normal(6, 8)


class Remembering(nn.Linear):
    """It moves a buffer that no checkpoint holds, and its frozen bias."""

    def __init__(self, memory=0.1, decay=0.9):
        super().__init__(8, 4)
        self.bias.requires_grad_(False)
        self.rates = [[memory], [decay]]
        self.register_buffer("mean", torch.zeros(8), persistent=False)

    def forward(self, x):
        y = super().forward(x - self.mean)
        self.mean += self.rates[0][0] * x.detach().mean(0)
        self.bias.mul_(self.rates[1][0])
        return y


def test_state_that_the_forward_pass_moves():
    assert_parity(Remembering(), Remembering(), X, steps=2)
    (finding,) = check_parity(Remembering(), Remembering(memory=0.2), X, steps=2).findings
    assert (finding.step, finding.phase) == (1, "forward")
    (finding,) = check_parity(Remembering(), Remembering(decay=0.8), X).findings
    assert (finding.phase, finding.tensor) == ("state", "bias")


def returning(**entries):
    return lambda x: {key: function(x) for key, function in entries.items()}


def test_outputs_are_paired_by_key_before_position():
    reference, x = returning(a=torch.sin, b=torch.cos, c=torch.tanh), torch.tensor(X)
    assert not check_parity(reference, returning(b=torch.sin, a=torch.cos, d=torch.tanh), x)
    assert_parity(reference, returning(b=torch.cos, d=torch.tanh, a=torch.sin), x)


def test_a_key_that_the_port_lacks_is_a_finding():
    models, x = (returning(a=torch.sin, b=torch.cos), returning(a=torch.sin)), torch.tensor(X)
    assert [(each.variant, each.tensor) for each in check_parity(*models, x).findings] == [
        ("missing_output", "output['b']")
    ]
    assert_parity(*models, x, loss=lambda output: output["a"].sum())
    assert_parity(*models[::-1], x)


def test_large_integers_must_be_equal():
    assert not check_parity(lambda x: x.argmax(1) + 2**60, lambda x: x.argmin(1) + 2**60, torch.tensor(X))


def test_an_optimizers_setting_that_has_no_effect_yet_is_listed():
    optimizers = [lambda model, b=b: torch.optim.Adam(model.parameters(), amsgrad=b) for b in (False, True)]
    scope = assert_parity(nn.Linear(8, 4), nn.Linear(8, 4), X, optimizer=optimizers, steps=1).scope
    assert "amsgrad is False in the reference and True" in scope["Settings that differ, to no effect on these inputs"]


def test_the_models_that_a_function_closes_over_are_left_as_they_were():
    ours, theirs = nn.BatchNorm1d(8), {"norm": pnn.BatchNorm1D(8)}
    theirs["norm"].bias.grad = paddle.ones([8])
    result = check_parity(
        lambda x: ours(x), lambda x: theirs["norm"](x), (torch.tensor(X),), port_inputs=paddle.to_tensor(X)
    )
    assert "not compared: the gradients of 2 tensors that the port does not hold" in result.notes
    assert ours.weight.grad is None and not ours.running_mean.any() and not ours.num_batches_tracked
    assert theirs["norm"].weight.grad is None and not theirs["norm"]._mean.numpy().any()
    assert np.array_equal(theirs["norm"].bias.grad.numpy(), np.ones(8))


def test_two_optimizers_of_one_paddle_model_keep_their_own_groups():
    def at(rate):
        return lambda model: paddle.optimizer.AdamW(
            0.01, parameters=[{"params": model.parameters(), "learning_rate": rate}]
        )

    model = pnn.Linear(8, 4)
    (finding,) = check_parity(model, model, X, optimizer=(at(1.0), at(0.5)), steps=1).findings
    assert finding.cause == "lr is 0.01 in the reference and 0.005 in the port"
    assert model.weight.optimize_attr == {"learning_rate": 1.0}


def test_paddles_lr_ratio_is_part_of_the_rate():
    model = pnn.Linear(8, 4)
    optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters())
    optimizer._lr_ratio = lambda _: 0.5  # The constructor refuses it on a CPU.
    assert settings_of(optimizer, model.weight)["lr"] == 0.005


class Narrowing(pnn.Layer):
    def __init__(self, product):
        super().__init__()
        self.weight, self.product = self.create_parameter([8], dtype="float64"), product

    def forward(self, x):
        return self.product(x.astype("float32"), self.weight.astype("float32"))


def test_every_form_of_a_product_sets_the_precision():
    port = Narrowing(lambda x, weight: paddle.einsum("ij,j->i", x, weight))
    scope = assert_parity(Narrowing(lambda x, weight: paddle.mv(x, weight)), port, X).scope
    assert scope["Precision"] == "float32 products of float64 weights on both sides"
    assert all(map(is_product, ["aten.dot", "aten.addmv", "aten.convolution", "paddle.Tensor.__matmul__"]))
    assert not any(map(is_product, ["aten.upsample_bilinear2d", "paddle._C_ops.linear_interp"]))


@pytest.mark.parametrize("framework", [torch, paddle], ids=["torch", "paddle"])
def test_an_ignore_index_that_no_label_reaches_is_listed(framework):
    def scope(index):
        losses = [
            lambda y, t: nn.functional.cross_entropy(y, t),
            lambda y, t: framework.nn.functional.cross_entropy(y, t, ignore_index=index),
        ]
        return assert_parity(nn.Linear(8, 4), framework.nn.Linear(8, 4), X, targets=np.arange(6) % 3, loss=losses).scope

    heading = "Settings that differ, to no effect on these inputs"
    assert "ignore_index is -100 in the reference and 3 in the port" in scope(3)[heading]
    assert heading not in scope(-100)


@pytest.mark.parametrize("smoothing", [0.1, 1e-7])
def test_a_further_term_in_the_loss_counts_however_small(smoothing):
    losses = [lambda y, t, e=e: nn.functional.cross_entropy(y, t, label_smoothing=e) for e in (0.0, smoothing)]
    (finding,) = check_parity(nn.Linear(8, 4), nn.Linear(8, 4), X, targets=np.arange(6) % 3, loss=losses).findings
    assert (finding.node, finding.variant) == ("loss", "extra_term")
