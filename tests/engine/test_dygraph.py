import numpy as np
import pytest

from harness import engine
from harness.engine import Tensor, functional
from harness.errors import InputError
from support.engine_models import Dygraph, adam, cnn, images, normal


def test_a_model_learns():
    batches = images(60, size=16)
    losses = Dygraph(cnn(), adam, batches[0]).train(batches)
    assert np.mean(losses[-10:]) < 0.5 * np.mean(losses[:10])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 - x * 3 + 1 / x,
        lambda x: -(x**2) % 3 + 2**x,
        lambda x: abs(x)[1:, 0] - x[-1, :2],
        lambda x: x.reshape(2, -1).sum(0) / x.mean(),
        lambda x: np.ones((2, 3), np.float32) @ x,
        lambda x: np.float32(2) * x + np.ones(2, np.float32),
        lambda x: x[0] <= x[1],
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula):
    x = normal(3, 2)
    np.testing.assert_allclose(formula(Tensor(x)).numpy(), formula(x), rtol=1e-6, strict=True)


def test_gradients_add_up_over_uses_and_over_passes():
    x = Tensor([1.0, 2.0], requires_grad=True)
    inner = (x * x).retain_grad()
    loss = (inner * 3 + x).sum()
    loss.backward(keep_graph=True)
    assert (x.grad.tolist(), inner.grad.tolist(), loss.grad) == ([7, 13], [3, 3], None)
    loss.backward()
    assert x.grad.tolist() == [14, 26]
    with pytest.raises(InputError, match="keep_graph"):
        loss.backward()


def test_no_gradient_passes_no_grad_or_detach_and_an_error_restores_the_mode():
    x = Tensor(3.0, requires_grad=True)
    with pytest.raises(ZeroDivisionError), engine.no_grad():
        held = x * x
        raise ZeroDivisionError
    (held + x.detach() * x).backward()
    assert x.grad == 3


def test_tied_and_frozen_parameters():
    first, second = engine.Linear(2, 2), engine.Linear(2, 2, bias=False)
    second.weight = first.weight
    model = engine.Sequential(first, ("again", second))
    first.bias.requires_grad = False
    assert list(model.named_weights()) == ["0.weight", "0.bias"]
    x = normal(1, 2)
    model(x).sum().backward()
    weight = first.weight.data
    expected = np.ones((2, 1)) @ (x @ weight.T + first.bias.data) + weight.sum(0)[:, None] @ x
    np.testing.assert_allclose(first.weight.grad, expected, rtol=1e-5)
    assert first.bias.grad is None


def test_dropout_follows_the_seed_and_the_mode():
    def masks(seed):
        engine.seed(seed)
        layer = engine.Dropout(0.3)
        return layer, [layer(np.ones(20_000, np.float32)).numpy() > 0 for _ in range(2)]

    layer, (first, second) = masks(5)
    assert abs(first.mean() - 0.7) < 0.015
    assert abs((first & second).mean() - 0.49) < 0.015
    assert abs((first[1:] & first[:-1]).mean() - 0.49) < 0.015
    assert np.array_equal(masks(5)[1][0], first)
    assert not np.array_equal(masks(6)[1][0], first)
    assert layer.eval()(np.ones(9, np.float32)).numpy().tolist() == [1] * 9


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: functional.sofmax, "did you mean 'softmax'"),
        (lambda: functional.softmax(Tensor([1.0]), dims=1), "did you mean 'dim'"),
        (lambda: functional.softmax(Tensor([1.0]), 1), "by keyword"),
        (lambda: engine.Linear(3, 2)(normal(1, 4)), r"needs a weight of float32\[2, 4\]"),
        (lambda: engine.Linear(3, 2)(np.ones((1, 3))), "float64"),
        (lambda: functional.linear(Tensor([1.0]), out_features=2), "takes the weights"),
        (lambda: engine.Embedding(4, 2)(np.array([0, -1])), r"index -1 is outside \[0, 4\)"),
        (lambda: functional.cross_entropy(Tensor(normal(2, 3)), np.array([-100, 3])), "index 3 is outside"),
        (lambda: Tensor(np.ones(2, np.int8)), "no int8 tensors"),
        (lambda: Tensor([1], requires_grad=True), "only a float"),
        (lambda: Tensor([1.0, 2.0], True).backward(), "needs a gradient to start from"),
        (lambda: bool(Tensor([1.0, 2.0])), "one element"),
        (lambda: engine.OpLayer("linear", out_features=2), "needs the Spec"),
        (lambda: engine.Sequential(("a", engine.ReLU()), a=engine.ReLU()), "same name"),
        (lambda: engine.Linear(2, 2).weight.assign([1.0]), "cannot assign"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((InputError, engine.ShapeError, AttributeError), match=message):
        mistake()
