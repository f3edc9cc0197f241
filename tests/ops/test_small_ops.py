"""Activations, arithmetic, reductions and shape ops: their edges, and what they refuse."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.ops import OPS, Call, ShapeError, Spec
from harness.ops.dtypes import FLOATS
from harness.referee.bounded import Arithmetic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF = math.inf


def apply(name, arguments, x, grad=1.0):
    op, call = OPS[name](**arguments), Call(needs={"x"})
    x = np.array(x, np.float32)
    call.output = op.forward(call, x)
    return call.output, op.backward(call, np.full_like(call.output, grad), x)["x"]


@pytest.mark.parametrize(
    ("name", "arguments", "x", "y", "gradient"),
    [
        ("sigmoid", {}, [-200, 200], [0, 1], [0, 0]),
        ("logsigmoid", {}, [-200, 200], [-200, 0], [1, 0]),
        ("softplus", {"threshold": 500}, [-200, 200], [0, 200], [0, 1]),
        ("silu", {}, [-200, 200], [0, 200], [0, 1]),
        ("mish", {}, [-200, 200], [0, 200], [0, 1]),
        ("celu", {}, [-200, 200], [-1, 200], [0, 1]),
        ("softmax", {}, [1000, -INF, 1000], [0.5, 0, 0.5], [0, 0, 0]),
        ("log_softmax", {}, [0, 100], [-100, 0], [1, -1]),
        ("logsumexp", {}, [200, -INF], 200, [1, 0]),
        ("prod", {}, [2, 0, 3], 0, [0, 6, 0]),
        ("prod", {}, [2, 0, 0], 0, [0, 0, 0]),
        ("cumprod", {"dim": 0}, [2, 0, 3], [2, 0, 0], [1, 8, 0]),
        ("pow", {"exponent": 0}, [0, -2], [1, 1], [0, 0]),
        ("pow", {"exponent": 3}, [0, -2], [0, -8], [0, 12]),
        ("remainder", {"other": -3}, [7, -7], [-2, -1], [1, 1]),
        ("var", {}, [10001, 10002, 10003], 1, [-1, 0, 1]),
        ("std", {}, [2, 2], 0, [0, 0]),
        ("norm", {}, [0, 0], 0, [0, 0]),
        ("max", {}, [3, 1, 3], 3, [0.5, 0, 0.5]),
        ("max", {"dim": 0}, [3, 1, 3], 3, [1, 0, 0]),
        ("amin", {"dim": 0}, [1, 1, 3], 1, [0.5, 0.5, 0]),
        ("hardshrink", {"lambd": 0.1}, [0.1, -0.1, 1], [0, 0, 1], [0, 0, 1]),
    ],
)
def test_values_at_the_edges(name, arguments, x, y, gradient):
    got, got_gradient = apply(name, arguments, x)
    np.testing.assert_allclose(got, y, rtol=1e-6)
    np.testing.assert_allclose(got_gradient, gradient, rtol=1e-6)


def test_relu_blocks_an_infinite_gradient():
    assert apply("relu", {}, [-1, 1], grad=INF)[1].tolist() == [0, INF]


@pytest.mark.parametrize(("dtype", "equal"), [("float32", True), ("float64", False)])
def test_the_referee_compares_with_a_scalar_as_the_run_stores_it(dtype, equal):
    x = Arithmetic(FLOATS[dtype]).exact(np.float32(0.1))
    assert OPS["eq"](other=0.1).forward(Call(), x) == equal


@pytest.mark.parametrize(
    ("got", "nearest"),
    [
        ([-2, 0, 0], [-2, 0, 0]),
        ([-0.5, 0, -1.5], [-0.5, 0, -1.5]),
        ([-2, 0, -2], [-1, 0, -1]),
        ([0, -2, 0], [-1, 0, -1]),
        ([-3, 0, 1], [-2, 0, 0]),
    ],
)
def test_only_a_split_among_ties_is_a_subgradient(got, nearest):
    x = np.array([3.0, 1, 3])
    assert OPS["max"]().nearest_subgradient("x", np.array(got, float), np.array(-2.0), x).tolist() == nearest


def spec(*shape, dtype="float32"):
    return Spec(shape, dtype)


@pytest.mark.parametrize(
    ("name", "arguments", "inputs", "message"),
    [
        ("add", {}, [spec(2)], "either a second input or the argument other"),
        ("pow", {"exponent": 2}, [spec(2), spec(2)], "either a second input or the argument exponent"),
        ("add", {}, [spec(2), spec(3)], "do not broadcast"),
        ("mul", {}, [spec(2), spec(2, dtype="int64")], "cannot mix"),
        ("mul", {"other": 0.5}, [spec(2, dtype="int64")], "other must be a 64-bit integer"),
        ("div", {"other": 2}, [spec(2, dtype="int64")], "needs a float input"),
        ("remainder", {"other": 0}, [spec(2)], "divide by zero"),
        ("where", {}, [spec(2)] * 3, "bool condition"),
        ("masked_fill", {"value": 0}, [spec(2), spec(3, 2, dtype="bool")], "larger than the input"),
        ("masked_fill", {"value": math.nan}, [spec(2), spec(2, dtype="bool")], "NaN"),
        ("matmul", {}, [spec(2, 3), spec(2, 3)], "3 is not 2"),
        ("bmm", {}, [spec(1, 2, 3), spec(2, 3, 2)], "same batch size"),
        ("clamp", {}, [spec(2)], "min, max or both"),
        ("prelu", {"num_parameters": 2}, [spec(2, 3)], "number of channels"),
        ("max", {"dim": [0, 1]}, [spec(2, 3)], "not a list"),
        ("var", {"dim": 0}, [spec(1, 3)], "more than 1 elements"),
        ("cat", {}, [spec(2, 3), spec(2, 4)], "cannot join"),
        ("gather", {"dim": 0}, [spec(2, 3), spec(2, 4, dtype="int64")], "larger than"),
    ],
)
def test_operands_that_do_not_fit_are_refused(name, arguments, inputs, message):
    with pytest.raises(ShapeError, match=message):
        OPS[name](**arguments).infer(*inputs)


NUMBER = st.integers(-4, 4)
NUMBERS = st.lists(NUMBER, min_size=1, max_size=3)
AXIS_ARGUMENTS = {
    "cumprod": {"dim": NUMBER},
    "expand": {"size": NUMBERS},
    "flatten": {"start_dim": NUMBER, "end_dim": NUMBER},
    "flip": {"dims": NUMBERS},
    "glu": {"dim": NUMBER},
    "narrow": {"dim": NUMBER, "start": NUMBER, "length": st.integers(1, 4)},
    "permute": {"dims": NUMBERS},
    "repeat": {"repeats": NUMBERS},
    "reshape": {"shape": NUMBERS},
    "roll": {"shifts": NUMBER | NUMBERS, "dims": st.none() | NUMBER | NUMBERS},
    "select": {"dim": NUMBER, "index": NUMBER},
    "squeeze": {"dim": NUMBER | NUMBERS},
    "sum": {"dim": NUMBER | NUMBERS, "keepdim": st.booleans()},
    "tile": {"dims": NUMBERS},
    "transpose": {"dim0": NUMBER, "dim1": NUMBER},
    "unflatten": {"dim": NUMBER, "unflattened_size": NUMBERS},
    "unsqueeze": {"dim": NUMBER},
}


@pytest.mark.parametrize("name", AXIS_ARGUMENTS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(shape=st.lists(st.integers(1, 4), max_size=3).map(tuple), data=st.data())
def test_any_axis_arguments_are_refused_or_work(name, shape, data):
    arguments = data.draw(st.fixed_dictionaries(AXIS_ARGUMENTS[name]))
    try:
        inferred = OPS[name](**arguments).infer(spec(*shape))
    except ShapeError:
        return
    y, gradient = apply(name, arguments, np.ones(shape))
    assert (y.shape, gradient.shape) == (inferred.shape, shape)
    assert y.size
