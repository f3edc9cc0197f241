"""Activations, dropout, functions of each element, arithmetic and comparisons."""

from typing import Any

from harness.adapter.ops import Additive, Binary, Dropout, Gelu, Softmin, Spec
from harness.adapter.table import Arguments, Row, Spelling, WeightLayout, invocation, layer_row, literal, shared

from ..reading import calling

_LAYERS = "CELU ELU Hardsigmoid Hardswish LogSigmoid Mish ReLU ReLU6 SELU Sigmoid Softplus Softsign Tanh Tanhshrink"
_FUNCTIONS = (
    "abs atan ceil cos erf exp expm1 floor log log1p logit masked_fill neg reciprocal rsqrt sign sin sqrt square where"
)
_OPERATORS = {"mul": "*", "div": "/", "pow": "**", "remainder": "%"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_AXIS = {"dim": "axis"}


def _gelu(op: Gelu, x: Spec) -> Arguments:
    # Paddle 3.1 takes only a flag.
    return {"approximate": op.approximate == "tanh"}


def _approximation(layer: Any, found: Arguments) -> None:
    found["approximate"] = "tanh" if found["approximate"] in (True, "tanh") else "none"


def _softmin(op: Softmin, x: Spec) -> Spelling:
    return Spelling(invocation("paddle.nn.functional.softmax", "-{0}", axis=op.dim))


def _second(op: Binary, second: Spec | None) -> str:
    return "{1}" if second else literal(op.second(None))


def _operator(op: Binary, x: Spec, second: Spec | None = None) -> Spelling:
    return Spelling(f"({{0}} {_OPERATORS[op.name]} {_second(op, second)})")


def _additive(op: Additive, x: Spec, second: Spec | None = None) -> Spelling:
    scale = "" if op.alpha == 1 else f" * {literal(op.alpha)}"
    return Spelling(f"({{0}} {'+' if op.name == 'add' else '-'} {_second(op, second)}{scale})")


def _function_of_two(op: Binary, x: Spec, second: Spec | None = None) -> Spelling:
    other = "{1}" if second else invocation("paddle.full", "[]", literal(op.second(None)), dtype=x.dtype)
    return Spelling(invocation(f"paddle.{op.name}", "{0}", other))


def _dropout(op: Dropout, x: Spec, mask: Spec) -> Spelling:
    # Paddle's dropout takes no mask, so it can be run in eval mode only.
    own = invocation("paddle.nn.functional.dropout", "{0}", p=op.p, training=False)
    return Spelling(f"({{0}} * {{1}}.astype({x.dtype!r}) * {op.scale!r} if {{training}} else {own})")


ROWS = {
    "cast": Row(lambda op, x: Spelling(f"paddle.cast({{0}}, {op.dtype!r})")),
    **{name.lower(): layer_row(f"paddle.nn.{name}") for name in _LAYERS.split()},
    "gelu": layer_row("paddle.nn.GELU", _gelu, settings=_approximation),
    "glu": layer_row("paddle.nn.GLU", renamed=_AXIS),
    "hardshrink": layer_row("paddle.nn.Hardshrink", renamed={"lambd": "threshold"}),
    "hardtanh": layer_row("paddle.nn.Hardtanh", renamed={"min_val": "min", "max_val": "max"}),
    "leaky_relu": layer_row("paddle.nn.LeakyReLU"),
    "log_softmax": layer_row("paddle.nn.LogSoftmax", calls={"paddle.nn.functional.log_softmax": None}, renamed=_AXIS),
    "prelu": layer_row("paddle.nn.PReLU", stored={"weight": WeightLayout(("_weight",))}),
    "silu": layer_row("paddle.nn.Silu", also="Swish"),
    "softmax": layer_row("paddle.nn.Softmax", also="Softmax2D", renamed=_AXIS),
    "softmin": Row(_softmin),
    "softshrink": layer_row("paddle.nn.Softshrink", renamed={"lambd": "threshold"}),
    "threshold": layer_row("paddle.nn.ThresholdedReLU"),
    **{name: calling(name) for name in _FUNCTIONS.split()},
    "clamp": calling("clip"),
    **dict.fromkeys(_OPERATORS, Row(_operator)),
    **shared(Row(_additive), "add sub"),
    **shared(Row(_function_of_two), "floor_divide maximum minimum"),
    "dropout": Row(_dropout, "Dropout Dropout2D Dropout3D"),
}
