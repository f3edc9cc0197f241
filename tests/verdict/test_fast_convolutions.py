"""A GPU may convolve by Winograd's method or by FFT. Both are done here in NumPy; nothing runs on a GPU."""

from pathlib import Path

import numpy as np
import pytest

from harness.case.load import load_cases
from harness.engine import Place
from harness.ops import OPS
from harness.ops.convolution import Conv
from harness.ops.dtypes import FLOATS
from harness.ops.op import Call
from harness.referee.bounded import Arithmetic
from harness.referee.measure import measure
from harness.verdict import judge
from parity_adapters.own import Dygraph
from support import fast_convolutions as fast
from support.cases import case_from

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "after_relu": lambda rng, shape: np.maximum(rng.normal(size=shape) - 1, 0),
    "spikes": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.02),
    "one_sign": lambda rng, shape: 1 + rng.random(shape) / 10,
    "many_scales": lambda rng, shape: rng.normal(size=shape) * np.exp(4 * rng.normal(size=shape)),
}


def drawn(draw, channels, stride=1, dtype="float32"):
    """An input, a weight, and a gradient of the output."""
    rng, side = np.random.default_rng(0), 11 // stride + 1
    x, grad = DRAWS[draw](rng, (4, channels, 12, 12)), DRAWS[draw](rng, (4, 8, side, side))
    return [each.astype(dtype) for each in (x, rng.normal(size=(8, channels, 3, 3)), grad)]


def computed(method, x, weight, grad, stride=1):
    results = [fast.output(method, x, weight, 1, stride), *fast.gradients(method, grad, x, weight, 1, stride)]
    assert all(each.dtype == x.dtype for each in results)
    return results


def refereed(name, x, weight, grad, **arguments):
    xp, call = Arithmetic(FLOATS[x.dtype.name], tiled=True), Call(needs={"x", "weight"})
    op = OPS[name](out_channels=grad.shape[1], kernel_size=3, padding=1, bias=False, **arguments)
    x, weight, grad = map(xp.exact, (x, weight, grad))
    with np.errstate(all="ignore"):
        output, gradients = op.forward(call, x, weight), op.backward(call, grad, x, weight)
    return [output, gradients["x"], gradients["weight"]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [1, 8, 64])
@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("method", "stride"), [(fast.winograd, 1), (fast.fft, 1), (fast.fft, 2)])
def test_a_transform_passes_and_a_fault_of_1e_4_does_not(method, stride, draw, channels, dtype):
    operands = drawn(draw, channels, stride, dtype)
    results = computed(method, *operands, stride)
    for got, expected in zip(results, refereed("conv2d", *operands, stride=stride), strict=True):
        assert measure(got, expected).passes
        assert not measure(got * 1.0001, expected).passes


@pytest.mark.parametrize("method", [fast.winograd, fast.fft])
def test_groups_and_the_transpose_keep_each_plane_to_its_own_scale(method):
    quiet = drawn("spikes", 4)
    loud = [each * np.float32(1000) for each in quiet]
    x, weight, grad = (np.concatenate(pair, axis) for *pair, axis in zip(quiet, loud, (1, 0, 1), strict=True))
    halves = list(zip(computed(method, *quiet), computed(method, *loud), (1, 1, 0), strict=True))
    transposed = refereed("conv_transpose2d", grad, weight, x, groups=2)
    for due in (refereed("conv2d", x, weight, grad, groups=2), [transposed[1], transposed[0], transposed[2]]):
        for (first, second, axis), expected in zip(halves, due, strict=True):
            assert measure(np.concatenate([first, second], axis), expected).passes
            assert not measure(np.concatenate([first * 1.0001, second], axis), expected).passes


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_value_that_is_not_finite_loosens_no_other(odd):
    x, weight, grad = drawn("normal", 2)
    x[0, 0, 0, 0] = odd
    expected = refereed("conv2d", x, weight, grad)[0][0, :, 4:]
    assert measure(expected.value, expected).passes
    assert not measure(expected.value * 1.0001, expected).passes


class OnHost(Dygraph):
    """The referee is told of a GPU, and NumPy computes."""

    name = "dygraph"

    def prepare(self, case, device):
        return {}

    def places(self, job):
        return [Place()]


def convolve_by(monkeypatch, method, spoil=lambda name, values: values):
    """The engine's convolutions use `method`, or FFT where it does not apply. The referee's stay as they are."""
    forward, backward = Conv.forward, Conv.backward

    def chosen(op):
        return method if (op.kernel_size, op.stride) == (3, 1) else fast.fft

    def fast_forward(op, call, x, weight, bias=None):
        direct = forward(op, call, x, weight, bias)
        if not isinstance(x, np.ndarray):
            return direct
        y = spoil("y", fast.output(chosen(op), x, weight, op.padding, op.stride))
        return y if bias is None else y + bias[:, None, None]

    def fast_backward(op, call, grad, x, weight, bias=None):
        direct = backward(op, call, grad, x, weight, bias)
        if not isinstance(x, np.ndarray):
            return direct
        both = zip(("x", "weight"), fast.gradients(chosen(op), grad, x, weight, op.padding, op.stride), strict=True)
        return direct | {name: spoil(name, values) for name, values in both if name in direct}

    monkeypatch.setattr(Conv, "forward", fast_forward)
    monkeypatch.setattr(Conv, "backward", fast_backward)


@pytest.fixture
def resnet_block():
    return load_cases(Path(__file__).parents[2] / "cases/models/resnet_block.yaml")[0]


@pytest.mark.parametrize("method", [fast.winograd, fast.fft])
def test_a_resnet_block_passes_on_a_gpu(monkeypatch, resnet_block, method):
    convolve_by(monkeypatch, method)
    result = judge(resnet_block, OnHost(), "cuda")
    assert (result.status, result.reason, result.notes) == ("pass", None, [])


@pytest.mark.parametrize(("device", "status"), [("cpu", "fail"), ("cuda", "pass")])
def test_a_result_of_zeros_must_be_zero_on_the_cpu(monkeypatch, device, status):
    convolve_by(monkeypatch, fast.fft)
    image = np.pad([[0.7]], (0, 7))[None, None].tolist()
    case = case_from(f"inputs: {{x: {{values: {image}}}}}\nmodel: [{{op: conv2d, out_channels: 4, kernel_size: 3}}]")
    assert judge(case, OnHost(), device).status == status


@pytest.mark.parametrize("tensor", ["y", "x", "weight"])
def test_a_fault_of_1e_4_in_float32_alone_is_found_on_a_gpu(monkeypatch, resnet_block, tensor):
    def spoil(name, values):
        return values * 1.0001 if name == tensor and values.dtype == "float32" else values

    convolve_by(monkeypatch, fast.winograd, spoil)
    result = judge(resnet_block, OnHost(), "cuda")
    assert result.status == "fail"
    assert {finding.op for finding in result.findings} == {"conv2d"}
    assert "block.conv2" in {node for each in result.findings for node in (each.node, *each.other_nodes)}
