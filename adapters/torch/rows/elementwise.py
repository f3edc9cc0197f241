"""Activations, functions of each element, arithmetic and comparisons."""

from harness.ops import Op, Spec
from harness.ops.arithmetic import Choice
from harness.ops.broadcasting import Binary

from ...spelling import Row, Spelling, function, invocation, layer, literal, shared

_LAYERS = (
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU "
    "Sigmoid Softmax Softmin Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
)
_CLASSES = {name.lower(): name for name in _LAYERS.split()} | {
    "leaky_relu": "LeakyReLU",
    "log_softmax": "LogSoftmax",
}
_FUNCTIONS = (
    "abs atan bmm ceil clamp cos erf exp expm1 floor log log1p logit masked_fill matmul neg reciprocal rsqrt "
    "sign sin sqrt square where"
)
_BINARY = "add div eq ge gt le lt mul ne pow remainder sub"


def _layer(op: Op, x: Spec) -> Spelling:
    return layer(f"torch.nn.{_CLASSES[op.name]}", **op.arguments)


def namesake(op: Op, *inputs: Spec) -> Spelling:
    """The function of the op's name, with the op's arguments."""
    return function(f"torch.{op.name}", len(inputs), **op.arguments)


def _binary(op: Binary, x: Spec, second: Spec | None = None) -> Spelling:
    arguments = op.arguments
    scalar = arguments.pop(op.optional_inputs[0])
    return Spelling(invocation(f"torch.{op.name}", "{0}", "{1}" if second else literal(scalar), **arguments))


def _choice(op: Choice, x: Spec, second: Spec | None = None) -> Spelling:
    other = "{1}" if second else f"{{0}}.new_full((), {literal(op.other)})"
    return Spelling(invocation(f"torch.{op.name}", "{0}", other))


ROWS: dict[str, Row] = {
    **shared(_layer, *_CLASSES),
    **shared(namesake, _FUNCTIONS),
    **shared(_binary, _BINARY),
    "maximum": _choice,
    "minimum": _choice,
}
