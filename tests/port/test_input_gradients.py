"""Whose gradients are compared, of several inputs, and what the result says of the others."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch

from harness import assert_parity, check_parity
from support.port_models import normal

X, Z = normal(2, 6, 4)
MASK = (Z > 0).astype(np.float32)
LEFT_OUT = "Gradients that were not compared"
BOTH = pytest.mark.parametrize("framework", [torch, paddle], ids=["torch", "paddle"])


def model(framework, formula):
    class Model(framework.nn.Linear):
        def forward(self, x, z):
            return formula(super().forward, x, z)

    return Model(4, 4)


def marked(values):
    return torch.tensor(values, requires_grad=True)


@BOTH
@pytest.mark.parametrize("formula", [lambda f, x, z: f(x + z), lambda f, x, z: f(x) + z], ids=["before", "behind"])
def test_a_second_input_that_is_detached(framework, formula):
    reference, wrong = model(torch, formula), model(framework, lambda f, x, z: formula(f, x, z.detach()))
    assert LEFT_OUT not in assert_parity(reference, model(framework, formula), (X, Z)).scope
    (finding,) = check_parity(reference, wrong, (X, Z)).findings
    assert (finding.variant, finding.tensor) == ("missing_gradient", "inputs[1].grad")
    assert "inputs[1]" in assert_parity(reference, wrong, (marked(X), torch.tensor(Z))).scope[LEFT_OUT]


@BOTH
@pytest.mark.parametrize(
    ("formula", "values"),
    [(lambda f, x, z: f(x * z), MASK), (lambda f, x, z: ((f(x) - z) ** 2).mean(), Z)],
    ids=["mask", "target"],
)
def test_a_mask_or_a_target_counts_only_if_it_needs_a_gradient(framework, formula, values):
    models = model(torch, formula), model(framework, lambda f, x, z: formula(f, x, z.detach()))
    assert "inputs[1]" in assert_parity(*models, (X, values)).scope[LEFT_OUT]
    assert not check_parity(*models, (torch.tensor(X), marked(values)))


def test_a_function_may_use_a_mask_otherwise():
    assert_parity(lambda x, m: x * m, lambda x, m: x.masked_fill(m == 0, 0), (torch.tensor(X), MASK))
    assert_parity(lambda x, target: x - target, lambda x, target: x - target.detach(), (torch.tensor(X), Z))
    assert not check_parity(lambda x, y: x * y, lambda x, y: x * y.detach(), (torch.tensor(X), np.ones_like(Z)))


def test_an_input_that_refuses_a_gradient_leaves_the_first_ones():
    reference = model(torch, lambda f, x, z: f(x + torch.from_numpy(z.numpy())))
    assert "inputs[1]" in assert_parity(reference, reference, (X, Z)).scope[LEFT_OUT]
    assert not check_parity(reference, model(torch, lambda f, x, z: f(x.detach() + z)), (X, Z))


def test_a_target_that_needs_a_gradient():
    losses = (lambda y, t: (y * t).sum()), (lambda y, t: (y * t.detach()).sum())
    linear = torch.nn.Linear(4, 4)
    assert_parity(linear, linear, X, targets=Z, loss=losses)
    assert not check_parity(linear, linear, X, targets=marked(Z), loss=losses)


@BOTH
def test_inputs_in_another_order_and_layout(framework):
    reference, options = model(torch, lambda f, x, z: f(x + 2 * z)), {"port_inputs": lambda x, z: (z.T, x)}
    assert_parity(reference, model(framework, lambda f, z, x: f(x + 2 * z.T)), (X, Z), **options)
    assert not check_parity(reference, model(framework, lambda f, z, x: f(x + 2 * z.T.detach())), (X, Z), **options)


def test_an_input_that_the_port_gets_precomputed():
    models = model(torch, lambda f, x, z: f(x + 2 * x)), model(torch, lambda f, x, z: f(x + z))
    assert LEFT_OUT in assert_parity(*models, (X, Z), port_inputs=(X, 2 * X)).scope


def test_an_input_that_is_no_leaf_may_be_changed_in_place():
    assert_parity(torch.relu, torch.relu_, marked(X) * 1)


def test_a_symmetric_input_does_not_show_its_layout():
    x = torch.tensor(X.T @ X)
    assert LEFT_OUT in assert_parity(torch.sin, lambda x: x.T.sin(), x + x.T, port_inputs=lambda x: x.T).scope
