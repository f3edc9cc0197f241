"""Small faults in PyTorch's kernels are named at their op and line, and so are its real half-precision sums."""

import linecache

import pytest
import torch
from torch.nn import functional

import harness
from harness.audit import AuditError
from support.replaced_kernels import scaled, scaled_convolution, train

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
# The kernel, which of its results is scaled, the op, the phase, and a part of the line.
FAULTS = [
    ("mm", 0, "matmul", "forward", "self.table"),
    ("addmm", 0, "linear", "forward", "self.linear"),
    ("bmm", 0, "matmul", "forward", "x.mT"),
    ("gelu", 0, "gelu", "forward", "gelu"),
    ("gelu_backward", 0, "gelu", "backward", "gelu"),
    ("silu", 0, "silu", "forward", "silu"),
    ("silu_backward", 0, "silu", "backward", "silu"),
    ("_softmax", 0, "softmax", "forward", ".softmax"),
    ("_softmax_backward_data", 0, "softmax", "backward", ".softmax"),
    ("_log_softmax", 0, "log_softmax", "forward", "log_softmax"),
    ("_log_softmax_backward_data", 0, "log_softmax", "backward", "log_softmax"),
    ("native_layer_norm", 0, "layer_norm", "forward", "self.norm"),
    ("native_layer_norm", 2, "layer_norm", "forward", "self.norm"),
    ("native_layer_norm_backward", 0, "layer_norm", "backward", "self.norm"),
    (ATTENTION, 0, "scaled_dot_product_attention", "forward", "attention"),
    (f"{ATTENTION}_backward", 0, "scaled_dot_product_attention", "backward", "attention"),
    (f"{ATTENTION}_backward", 2, "scaled_dot_product_attention", "backward", "attention"),
    ("convolution", 0, "conv2d", "forward", "self.conv"),
    ("convolution_backward", 0, "conv2d", "backward", "self.conv"),
    ("convolution_backward", 1, "conv2d", "backward", "self.conv"),
    ("sum.dim_IntList", 0, "sum", "forward", "x.sum"),
    ("lerp_.Scalar", 0, "lerp", "update", "optimizer.step"),
    ("addcmul_", 0, "addcmul", "update", "optimizer.step"),
    ("addcdiv_", 0, "addcdiv", "update", "optimizer.step"),
    ("sqrt", 0, "sqrt", "update", "optimizer.step"),
]
IN_CI = ("mm", "gelu_backward", "addcmul_", ATTENTION)
SIZES = {"float32": 1e-5, "bfloat16": 5e-4}


def findings(function, *arguments):
    with pytest.raises(AuditError) as raised, harness.audited():
        function(*arguments)
    return [finding for finding in raised.value.result.findings if not finding.known]


def line_of(finding):
    file, _, number = finding.source.rpartition(":")
    return linecache.getline(file, int(number))


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize(
    ("kernel", "position", "op", "phase", "line"),
    [
        pytest.param(*row, marks=() if row[0] in IN_CI else pytest.mark.nightly, id=f"{row[0]}-{row[1]}")
        for row in FAULTS
    ],
)
def test_a_scaled_kernel_is_named_at_its_op_and_line(kernel, position, op, phase, line, dtype):
    # Its rows share the rounding of a logarithm that is larger than the fault.
    size = 0.05 if (kernel, dtype) == ("_log_softmax", "bfloat16") else SIZES[dtype]
    with (scaled_convolution if "conv" in kernel else scaled)(kernel, 1 + size, position):
        first, *others = findings(train, getattr(torch, dtype))
    assert (first.op, first.phase) == (op, phase)
    # From an average of zero, a factor on the result is one on the weight.
    assert first.cause.startswith("behaves as other = 0.1000" if op == "lerp" else "the result is scaled by 1.0")
    assert line in line_of(first)
    assert {each.op for each in others} <= {op}


@pytest.mark.parametrize("dtype", SIZES)
def test_the_same_kernels_pass_unscaled(dtype):
    with scaled("mm", 1), scaled(ATTENTION, 1), harness.audited() as audit:
        train(getattr(torch, dtype))
    assert audit.result.status in ("pass", "known")


@pytest.mark.parametrize("dtype", SIZES)
def test_a_fault_in_the_update_alone_is_found(dtype):
    with scaled("addcdiv_", 1 + SIZES[dtype], argument="value"):
        assert {finding.op for finding in findings(train, getattr(torch, dtype))} == {"addcdiv"}


@pytest.mark.parametrize("kernel", ["addcdiv_", "addcmul_"])
def test_a_kernel_that_writes_nothing_is_said_to(kernel):
    with scaled(kernel, 0, argument="value"):
        (finding,) = findings(lambda: getattr(torch.randn(9), kernel)(torch.randn(9), torch.rand(9) + 1, value=0.1))
    assert finding.cause == "the result is its first operand, unchanged"


def layer_norm(dtype):
    torch.nn.LayerNorm(8, dtype=dtype)(torch.randn(3000, 8, dtype=dtype)).sum().backward()


def embedding(dtype):
    torch.nn.Embedding(4, 8, dtype=dtype)(torch.ones(3000, dtype=torch.int64)).sum().backward()


def index(dtype):
    torch.randn(4, 8, dtype=dtype, requires_grad=True)[torch.ones(3000, dtype=torch.int64)].sum().backward()


def adaptive_avg_pool3d(dtype):
    functional.adaptive_avg_pool3d(torch.ones(1, 1, 16, 8, 8, dtype=dtype), (2, 1, 1))


@pytest.mark.parametrize(
    ("script", "dtype"),
    [(script, dtype) for script in (layer_norm, embedding, index) for dtype in (torch.bfloat16, torch.float16)]
    + [(adaptive_avg_pool3d, torch.bfloat16)],
)
def test_a_real_sum_in_half_precision_is_found(script, dtype):
    torch.manual_seed(0)
    (finding,) = findings(script, dtype)
    assert (finding.op, finding.variant) == (script.__name__, "sum_in_half")
    assert "This is the recorded difference" in finding.message
    assert "dtype=dtype" in line_of(finding)
