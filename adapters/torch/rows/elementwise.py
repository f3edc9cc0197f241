"""Activations, dropout, functions of each element, arithmetic and comparisons."""

from harness.adapter import UnsupportedError
from harness.adapter.ops import Binary, Choice, Dropout, Spec
from harness.adapter.table import Row, Spelling, function_row, invocation, layer_row, literal, shared

from ..aten import Use

_LAYERS = (
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Mish ReLU ReLU6 SELU SiLU Sigmoid Softmin "
    "Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
)
_FUNCTIONS = "abs atan ceil cos erf exp expm1 floor log log1p logit neg reciprocal rsqrt sign sin sqrt square"
_ALIASES = {"ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less", "mul": "multiply"}
_DROPOUTS = "dropout alpha_dropout feature_dropout feature_alpha_dropout"
_LOGIC = (
    "__and__ __or__ __xor__ __iand__ __ior__ logical_and logical_or logical_xor logical_not "
    "bitwise_and bitwise_or bitwise_xor bitwise_not"
)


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
    negated = use.add("mul", use.cast(x, use.output_dtype), other=-alpha)
    if use.context.is_node(other):
        return use.add("add", negated, use.cast(other, use.output_dtype))
    return use.add("add", negated, other=other)


def _read_logic(use: Use) -> str:
    """The catalogue has no logic, but a sum or a product of 0 and 1 can be compared."""
    if use.output_dtype != "bool":
        raise UnsupportedError("integers")
    first, *others = (use.cast(use.cast(each, "bool"), "int64") for each in use.arguments.values())
    if not others:
        return use.add("eq", first, other=0)
    if "xor" in use.call:
        return use.add("ne", first, *others)
    return use.add("ne", use.add("mul" if "and" in use.call else "add", first, *others), other=0)


def _read_where(use: Use) -> str:
    condition, *sides = use.arguments.values()
    if not sides:
        raise UnsupportedError("one argument, which makes the shape depend on the values")
    return use.add("where", use.cast(condition, "bool"), *(use.cast(side, use.output_dtype) for side in sides))


def _read_masked_fill(use: Use) -> str:
    x, mask, value = use.arguments.values()
    if use.context.is_node(value) or use.output_dtype == "bool" or use.shape(x) != list(use.output.shape):
        return use.add("where", mask, use.cast(value, use.output_dtype), x)
    return use.add("masked_fill", x, mask, value=int(value) if use.output_dtype == "int64" else float(value))


def _read_clamp(use: Use) -> str:
    limits = {"maximum": use.arguments.get("min"), "minimum": use.arguments.get("max")}
    if use.output_dtype != "int64" and len(use.tensors()) == 1:
        return use.as_op()
    result = use.cast(use.first, use.output_dtype)
    for op, limit in limits.items():
        if limit is not None:
            result = use.add(op, result, use.cast(limit, use.output_dtype))
    return result


def _read_div(use: Use) -> str:
    rounding = "floor" if use.call == "floor_divide" else use.arguments.pop("rounding_mode", None)
    if rounding is None:
        return use.as_op()
    x, other = use.arguments.values()
    if rounding != "floor" or use.output_dtype != "int64":
        raise UnsupportedError(f"rounding_mode={rounding!r} on {use.output_dtype}")
    if use.context.is_node(other):
        return use.add("floor_divide", use.cast(x, "int64"), use.cast(other, "int64"))
    return use.add("floor_divide", use.cast(x, "int64"), other=other)


def _read_pow(use: Use) -> str:
    if use.context.is_node(use.first):
        return use.as_op()
    return use.add("pow", *(use.cast(each, use.output_dtype) for each in use.arguments.values()))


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
    "clamp": function_row("torch.clamp", calls={"clamp clip clamp_min clamp_max": _read_clamp}),
    "masked_fill": function_row("torch.masked_fill", calls={"masked_fill": _read_masked_fill}),
    "where": function_row("torch.where", calls={"where": _read_where}),
    **shared(Row(_binary), "add eq remainder"),
    **{name: Row(_binary, calls={alias: None}) for name, alias in _ALIASES.items()},
    "pow": Row(_binary, calls={"pow": _read_pow}),
    "div": Row(_binary, calls={"div true_divide": _read_div}),
    "floor_divide": Row(_binary, calls={"floor_divide": _read_div}),
    "ne": Row(_binary, calls={_LOGIC: _read_logic}),
    "sub": Row(_binary, calls={"rsub": _read_rsub}),
    **shared(Row(_choice), "maximum minimum"),
    "dropout": Row(_dropout, "Dropout Dropout1d Dropout2d Dropout3d", {_DROPOUTS: _read_dropout}),
}
