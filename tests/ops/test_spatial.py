"""What is particular to convolution, pooling, norms, resizing, embedding and dropout."""

import pickle

import numpy as np
import pytest

from harness.ops import OPS, Call, ShapeError, SparseRows, Spec
from harness.ops.windows import batch_first, batch_last
from support.operands import differing, examples, run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def both_passes(op, x, grad=None, **weights):
    call = Call(needs={"x", *weights})
    call.output = op.forward(call, x, **weights)
    grad = np.ones_like(call.output) if grad is None else grad
    return call.output, op.backward(call, grad, x, **weights)


def row(*values):
    return np.array([[values]], dtype=np.float64)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d", "batch_norm"])
@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: batch_first(batch_last(x))])
def test_results_do_not_depend_on_the_memory_layout(name, layout):
    for example in examples(name):
        moved = example.changed(lambda _, array: layout(array))
        assert not differing(run(moved, lift=layout), run(example), rtol=1e-13), example


@pytest.mark.parametrize("op", [OPS["max_pool2d"](kernel_size=2), OPS["adaptive_max_pool2d"](output_size=1)])
def test_the_first_tie_takes_the_gradient(op):
    _, gradients = both_passes(op, np.array([[[[0.0, 3.0], [3.0, 3.0]]]]))
    assert gradients["x"].ravel().tolist() == [0, 1, 0, 0]


def test_padding_never_wins_a_window():
    y, gradients = both_passes(OPS["max_pool1d"](kernel_size=2, padding=1), row(-np.inf, -2, -3))
    assert y.ravel().tolist() == [-np.inf, -2]
    assert gradients["x"].ravel().tolist() == [1, 1, 0]


@pytest.mark.parametrize("length", [2, 10_000])
def test_an_infinite_gradient_reaches_only_the_maximum(length):
    x = row(*range(length))
    _, gradients = both_passes(OPS["max_pool1d"](kernel_size=2), x, np.full((1, 1, length // 2), np.inf))
    assert gradients["x"].ravel().tolist() == [0, np.inf] * (length // 2)


@pytest.mark.parametrize(
    "op",
    [
        OPS["max_pool2d"](kernel_size=2),
        OPS["max_pool2d"](kernel_size=3, stride=2, padding=1),
        OPS["max_pool2d"](kernel_size=2, stride=1, dilation=2),
        OPS["adaptive_max_pool2d"](output_size=4),
    ],
    ids=["apart", "overlapping", "dilated", "adaptive"],
)
def test_any_split_among_ties_is_valid_and_nothing_else_is(op):
    generator = np.random.default_rng(0)
    x = generator.integers(0, 2, (2, 2, 6, 6)).astype(np.float64)
    grad = generator.standard_normal(op.infer(Spec(x.shape, "float64")).shape)

    def gradient(op, x):
        return both_passes(op, x, grad)[1]["x"]

    def distance(got):
        return np.abs(op.nearest_subgradient("x", got, grad, x) - got).max()

    one, other = (gradient(op, x + 1e-3 * generator.random(x.shape)) for _ in range(2))
    (every_tie,) = (entry for entry in op.variants() if entry.key == "gradient_to_every_tie")
    assert distance(gradient(op, x)) < 1e-15
    assert distance(one) < 1e-12
    assert distance(0.3 * one + 0.7 * other) < 1e-12
    assert distance(gradient(op.varied(every_tie), x)) > 0.1
    assert distance(1.001 * one) > 1e-4


def test_shares_of_opposite_sign_are_no_valid_split():
    nearest = OPS["max_pool1d"](kernel_size=2).nearest_subgradient("x", row(2, -1), row(1), row(5, 5))
    assert nearest.ravel().tolist() == [1, 0]


def test_a_sparse_gradient_holds_only_the_rows_that_were_read():
    op = OPS["embedding"](num_embeddings=10**12, embedding_dim=2, padding_idx=0, sparse=True)
    table = np.broadcast_to(np.float32(1), (10**12, 2))
    grad = np.arange(6, dtype=np.float32).reshape(3, 2)
    gradient = op.backward(Call(needs={"weight"}), grad, np.array([7, 0, 7]), table)["weight"]
    assert isinstance(gradient, SparseRows)
    assert (gradient.rows.tolist(), gradient.values.tolist()) == ([7, 7], [[0, 1], [4, 5]])


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm", "layer_norm", "group_norm"])
def test_a_large_mean_costs_a_norm_no_accuracy(name):
    op = OPS[name](**{"group_norm": {"num_groups": 1}}.get(name, {}))
    y = op.forward(Call(), (row(1, 2, 3, 4) + 10_000).astype(np.float32))
    np.testing.assert_allclose(y.ravel(), np.array([-3, -1, 1, 3]) / np.sqrt(5), rtol=1e-5)


def test_a_long_signal_is_resized_without_a_dense_matrix():
    ramp = np.arange(200_000.0).reshape(1, 1, -1)
    y = OPS["interpolate"](scale_factor=0.5, mode="linear").forward(Call(), ramp)
    np.testing.assert_array_equal(y, ramp[..., ::2] + 0.5)


def test_dropping_everything_gives_zeros():
    assert not OPS["dropout"](p=1.0).forward(Call(), row(1, 2), np.zeros((1, 1, 2), dtype=bool)).any()


def test_an_op_of_each_rank_can_be_pickled():
    op = OPS["conv_transpose3d"](out_channels=2, kernel_size=[1, 2, 3])
    assert pickle.loads(pickle.dumps(op)) == op


CONV = {"out_channels": 4, "kernel_size": 3}


@pytest.mark.parametrize(
    ("name", "arguments", "shape", "message"),
    [
        ("conv2d", CONV, (2, 5, 5), "4 axes"),
        ("conv2d", CONV, (1, 2, 2, 5), "larger than the padded input"),
        ("conv2d", CONV | {"stride": [1, 1, 1]}, (1, 2, 5, 5), "a list of 2"),
        ("conv1d", CONV | {"groups": 2}, (1, 3, 5), "3 input channels"),
        ("conv1d", CONV | {"groups": 3}, (1, 3, 5), "4 output channels"),
        ("conv1d", CONV | {"padding": "same", "stride": 2}, (1, 3, 5), "stride of 1"),
        ("conv1d", CONV | {"padding": 2, "padding_mode": "reflect"}, (1, 3, 2), "at most 1"),
        ("conv_transpose1d", CONV | {"output_padding": 1}, (1, 3, 5), "output_padding"),
        ("conv_transpose1d", CONV | {"padding": 2}, (1, 3, 1), "no output"),
        ("max_pool1d", {"kernel_size": 2, "padding": 2}, (1, 1, 5), "half"),
        ("max_pool1d", {"kernel_size": 2, "padding": 1, "dilation": 3}, (1, 1, 2), "only the padding"),
        ("avg_pool1d", {"kernel_size": 6}, (1, 1, 5), "larger than the padded input"),
        ("interpolate", {}, (1, 1, 5), "one of size and scale_factor"),
        ("interpolate", {"size": 2, "mode": "bicubic"}, (1, 1, 5), "4 axes"),
        ("interpolate", {"size": [2, 2]}, (1, 1, 5), "one size or factor"),
        ("interpolate", {"scale_factor": 0.1}, (1, 1, 5), "leaves nothing"),
        ("interpolate", {"size": 2, "align_corners": True}, (1, 1, 5), "no align_corners"),
        ("pad", {"pad": [1]}, (3,), "two numbers"),
        ("pad", {"pad": [-2, -1]}, (3,), "crops all"),
        ("pad", {"pad": [4, 0], "mode": "circular"}, (1, 1, 3), "at most 3"),
        ("pad", {"pad": [1, 1], "mode": "reflect"}, (1, 1, 3, 3), "all but the first"),
        ("pixel_shuffle", {"upscale_factor": 2}, (1, 6, 2, 2), "multiple of 4"),
        ("pixel_unshuffle", {"downscale_factor": 2}, (1, 1, 2, 3), "must divide"),
        ("batch_norm", {}, (4,), "2 or more axes"),
        ("instance_norm", {}, (4, 3, 1), "more than one value"),
        ("group_norm", {"num_groups": 2}, (4, 3), "do not divide"),
        ("layer_norm", {"normalized_shape": [2, 3]}, (3, 3), "not the end"),
        ("embedding", {"num_embeddings": 3, "embedding_dim": 2}, (3,), "int64"),
    ],
)
def test_what_would_fail_later_is_refused(name, arguments, shape, message):
    with pytest.raises(ShapeError, match=message):
        OPS[name](**arguments).infer(Spec(shape, "float32"))


def test_one_sample_is_enough_for_batch_norm_in_eval_mode_only():
    op, x = OPS["batch_norm"](), Spec((1, 3), "float32")
    assert op.infer(x) == x
    with pytest.raises(ShapeError, match="more than one value"):
        op.check_training(x)
