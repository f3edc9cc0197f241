"""Activations, functions of each element, arithmetic and comparisons."""

from harness.ops import Op, Spec
from harness.ops.arithmetic import Additive, Choice
from harness.ops.broadcasting import Binary
from harness.ops.rectifiers import Prelu
from harness.ops.softmax import Softmin

from ...spelling import Row, Spelling, Stored, function, invocation, layer, literal, shared

_LAYERS = (
    "CELU ELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LogSigmoid Mish ReLU ReLU6 SELU Silu "
    "Sigmoid Softmax Softplus Softshrink Softsign Tanh Tanhshrink"
)
_CLASSES = {name.lower(): name for name in _LAYERS.split()} | {
    "leaky_relu": "LeakyReLU",
    "log_softmax": "LogSoftmax",
    "threshold": "ThresholdedReLU",
}
_FUNCTIONS = (
    "abs atan bmm ceil cos erf exp expm1 floor log log1p logit masked_fill matmul neg reciprocal rsqrt sign "
    "sin sqrt square where"
)
_OPERATORS = {"mul": "*", "div": "/", "pow": "**", "remainder": "%"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_KEYWORDS = {"dim": "axis", "dims": "axis", "lambd": "threshold", "min_val": "min", "max_val": "max"}


def keywords(op: Op, **renamed: str) -> dict[str, object]:
    """The op's arguments under Paddle's names."""
    names = _KEYWORDS | renamed
    return {names.get(name, name): value for name, value in op.arguments.items()}


def calling(target: str, **renamed: str) -> Row:
    """The row of a function that takes the op's inputs and arguments."""

    def row(op: Op, *inputs: Spec) -> Spelling:
        return function(f"paddle.{target}", len(inputs), **keywords(op, **renamed))

    return row


def _layer(op: Op, x: Spec) -> Spelling:
    return layer(f"paddle.nn.{_CLASSES[op.name]}", **keywords(op))


def _gelu(op: Op, x: Spec) -> Spelling:
    # Paddle 3.1 takes only a flag.
    return layer("paddle.nn.GELU", approximate=op.arguments["approximate"] == "tanh")


def _prelu(op: Prelu, x: Spec) -> Spelling:
    return layer("paddle.nn.PReLU", 1, {"weight": Stored(("_weight",))}, **op.arguments)


def _softmin(op: Softmin, x: Spec) -> Spelling:
    return Spelling(invocation("paddle.nn.functional.softmax", "-{0}", axis=op.dim))


def _second(op: Binary, second: Spec | None) -> str:
    return "{1}" if second else literal(op.second(None))


def _operator(op: Binary, x: Spec, second: Spec | None = None) -> Spelling:
    return Spelling(f"({{0}} {_OPERATORS[op.name]} {_second(op, second)})")


def _additive(op: Additive, x: Spec, second: Spec | None = None) -> Spelling:
    scale = "" if op.alpha == 1 else f" * {literal(op.alpha)}"
    return Spelling(f"({{0}} {'+' if op.name == 'add' else '-'} {_second(op, second)}{scale})")


def _choice(op: Choice, x: Spec, second: Spec | None = None) -> Spelling:
    other = "{1}" if second else invocation("paddle.full", "[]", literal(op.other), dtype=x.dtype)
    return Spelling(invocation(f"paddle.{op.name}", "{0}", other))


ROWS: dict[str, Row] = {
    **shared(_layer, *_CLASSES),
    **{name: calling(name) for name in _FUNCTIONS.split()},
    **shared(_operator, *_OPERATORS),
    **shared(_additive, "add sub"),
    **shared(_choice, "maximum minimum"),
    "clamp": calling("clip"),
    "gelu": _gelu,
    "prelu": _prelu,
    "softmin": _softmin,
}
