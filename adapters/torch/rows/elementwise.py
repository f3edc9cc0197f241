"""Activations, dropout, functions of each element, arithmetic and comparisons."""

from harness.adapter import UnsupportedError
from harness.adapter.ops import Binary, Choice, Dropout, Spec
from harness.adapter.table import Row, Spelling, function_row, invocation, layer_row, literal, shared

from ..aten import Use

_LAYERS = (
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Mish ReLU ReLU6 SELU SiLU Sigmoid Softmin "
    "Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
)
_FUNCTIONS = (
    "abs atan ceil cos erf exp expm1 floor log log1p logit masked_fill neg reciprocal rsqrt sign sin sqrt square where"
)
_DROPOUTS = "dropout alpha_dropout feature_dropout feature_alpha_dropout"
_LOGIC = "__and__ __or__ logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not"


def _binary(op: Binary, x: Spec, second: Spec | None = None) -> Spelling:
    arguments = op.arguments
    scalar = arguments.pop(op.optional_inputs[0])
    return Spelling(invocation(f"torch.{op.name}", "{0}", "{1}" if second else literal(scalar), **arguments))


def _choice(op: Choice, x: Spec, second: Spec | None = None) -> Spelling:
    other = "{1}" if second else f"{{0}}.new_full((), {literal(op.other)})"
    return Spelling(invocation(f"torch.{op.name}", "{0}", other))


def _read_prelu(use: Use) -> str:
    weights = use.take_weights()
    return use.as_op(weights, num_parameters=weights["weight"].value.size)


def _read_rsub(use: Use) -> str:
    x, other, alpha = use.arguments.values()
    negated = use.add("mul", x, other=-alpha)
    return use.add("add", negated, other) if use.context.is_node(other) else use.add("add", negated, other=other)


def _read_logic(use: Use) -> str:
    """The catalogue has no logic, but a choice between 0 and 1 can be compared."""
    if any(use.dtype(node) != "bool" for node in use.arguments.values()):
        raise UnsupportedError("integers")
    first, *others = (use.as_float(node) for node in use.arguments.values())
    if not others:
        return use.add("eq", first, other=0)
    return use.add("ne", use.add("mul" if "and" in use.call else "add", first, *others), other=0)


def _dropout(op: Dropout, x: Spec, mask: Spec) -> Spelling:
    # PyTorch's dropout takes no mask, so it can be run in eval mode only.
    own = invocation("torch.nn.functional.dropout", "{0}", p=op.p, training=False)
    return Spelling(f"({{0}} * {{1}} * {op.scale!r} if {{training}} else {own})")


def _read_dropout(use: Use) -> str:
    if not (use.arguments["train"] and use.arguments["p"]):
        return use.context.name(use.first)
    if use.call != "dropout":
        raise UnsupportedError("train mode")
    use.set_training(True)
    return use.add("dropout", use.first, p=use.arguments["p"])


ROWS = {
    **{name.lower(): layer_row(f"torch.nn.{name}") for name in _LAYERS.split()},
    "leaky_relu": layer_row("torch.nn.LeakyReLU"),
    "log_softmax": layer_row("torch.nn.LogSoftmax"),
    "logsigmoid": layer_row("torch.nn.LogSigmoid", calls={"log_sigmoid": None}),
    "prelu": layer_row("torch.nn.PReLU", calls={"prelu": _read_prelu}),
    "softmax": layer_row("torch.nn.Softmax", also="Softmax2d"),
    **{name: function_row(f"torch.{name}") for name in _FUNCTIONS.split()},
    "cast": Row(lambda op, x: Spelling(f"{{0}}.to(torch.{op.dtype}, copy=True)")),
    "clamp": function_row("torch.clamp", calls={"clip clamp_min clamp_max": None}),
    **shared(Row(_binary), "add eq ge gt le lt mul pow remainder"),
    "div": Row(_binary, calls={"true_divide": None}),
    "ne": Row(_binary, calls={_LOGIC: _read_logic}),
    "sub": Row(_binary, calls={"rsub": _read_rsub}),
    **shared(Row(_choice), "maximum minimum"),
    "dropout": Row(_dropout, "Dropout Dropout1d Dropout2d Dropout3d", {_DROPOUTS: _read_dropout}),
}
