"""How each call in an exported graph is written as nodes of a case.

Most need no rule, since the catalogue names its ops and their arguments as PyTorch does.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import fx

from harness.errors import UnsupportedError
from harness.ops import OPS
from harness.port.draft import Draft, Stored

_OPS = {"log_sigmoid": "logsigmoid", "concat": "cat", "mm": "matmul", "clip": "clamp", "true_divide": "div"}
_OPS |= {"clamp_min": "clamp", "clamp_max": "clamp", "swapaxes": "transpose", "linalg_vector_norm": "norm"}
_ARGUMENTS = {"ord": "p", "axis0": "dim0", "axis1": "dim1"}
_WITHOUT_EFFECT = ("cudnn_enabled", "cudnn_enable", "implicit", "dtype", "enable_gqa", "memory_format")
_ROLES = ("weight", "bias", "running_mean", "running_var")


class Context(Protocol):
    draft: Draft

    def value(self, node: Any) -> Any: ...

    def stored(self, node: Any) -> Stored | None: ...

    def is_variable(self, node: Any) -> bool: ...

    def name(self, node: Any) -> str: ...


@dataclass
class Use:
    """One call of an op."""

    context: Context
    op: str
    name: str
    arguments: dict[str, Any]
    defaults: dict[str, Any]
    output: Any
    result: int | None
    """Which of several results is wanted."""

    @property
    def first(self) -> Any:
        return next(iter(self.arguments.values()))

    def shape(self, node: Any) -> list[int]:
        return list(self.context.value(node).shape)

    def add(self, op: str, *inputs: Any, weights: dict[str, Stored] | None = None, **arguments: Any) -> str:
        """Each input is a node of the graph, or the name of one of the case."""
        names = [item if isinstance(item, str) else self.context.name(item) for item in inputs]
        return self.context.draft.add(op, self.name, names, weights, **arguments)

    def take_weights(self) -> dict[str, Stored]:
        weights = {}
        for role in _ROLES:
            if (node := self.arguments.pop(role, None)) is not None:
                if (stored := self.context.stored(node)) is None:
                    raise UnsupportedError(f"a computed {role}")
                weights[role] = stored
        return weights


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else value


def _generic(use: Use, weights: dict[str, Stored] | None = None, **settings: Any) -> str:
    op = _OPS.get(use.op, use.op)
    if op not in OPS or use.result:
        raise UnsupportedError("the indices" if op in OPS else "")
    inputs, fields = list[Any](), OPS[op].model_fields
    for name, value in use.arguments.items():
        nodes = value if isinstance(value, list | tuple) else [value]
        if nodes and all(isinstance(node, fx.Node) for node in nodes):
            inputs += nodes
        elif _ARGUMENTS.get(name, name) in fields:
            if value is not None and value != []:
                settings.setdefault(_ARGUMENTS.get(name, name), _plain(value))
        elif value != use.defaults[name] and name not in _WITHOUT_EFFECT:
            raise UnsupportedError(f"{name}={value!r}")
    if len({use.context.value(node).is_floating_point() for node in inputs}) > 1 and "other" in fields:
        inputs = [_as_float(use, node) for node in inputs]
    return use.add(op, *inputs, weights=weights, **settings)


def _as_float(use: Use, node: Any) -> Any:
    dtype = use.context.value(node).dtype
    if dtype.is_floating_point:
        return node
    if dtype != torch.bool:
        raise UnsupportedError("integers that become floats")
    one, zero = (
        use.context.draft.add_input(name, torch.tensor(value).numpy()) for name, value in (("one", 1.0), ("zero", 0.0))
    )
    return use.add("where", node, one, zero)


def _unchanged(use: Use) -> str:
    if use.output.dtype == use.context.value(use.first).dtype:
        return use.context.name(use.first)
    if use.output.dtype == torch.bool:
        return use.add("ne", use.first, other=0)
    if use.output.dtype != torch.float32:
        raise UnsupportedError(f"dtype={use.output.dtype}")
    converted = _as_float(use, use.first)
    return converted if isinstance(converted, str) else use.context.name(converted)


def _reshape(use: Use) -> str:
    shape, before = list(use.output.shape), use.shape(use.first)
    if shape == before:
        return use.context.name(use.first)
    # Leave the batch size open where it seems to pass through.
    return use.add("reshape", use.first, shape=[-1, *shape[1:]] if shape and shape[:1] == before[:1] else shape)


def _linear(use: Use) -> str:
    x, weight, bias = use.arguments.values()
    if all(node is None or use.context.stored(node) for node in (weight, bias)):
        return use.add(
            "linear", x, weights=use.take_weights(), out_features=use.output.shape[-1], bias=bias is not None
        )
    product = use.add("matmul", x, use.add("transpose", weight, dim0=0, dim1=1))
    return product if bias is None else use.add("add", product, bias)


def _add_product(use: Use) -> str:
    addend, left, right, beta, alpha = use.arguments.values()
    if (beta, alpha) != (1, 1):
        raise UnsupportedError(f"beta={beta}, alpha={alpha}")
    return use.add("add", use.add("matmul", left, right), addend)


def _convolution(use: Use) -> str:
    weights = use.take_weights()
    kernel = list(weights["weight"].value.shape[2:])
    channels = use.output.shape[-len(kernel) - 1]
    return _generic(use, weights, out_channels=channels, kernel_size=kernel, bias="bias" in weights)


def _norm(use: Use) -> str:
    weights, fields = use.take_weights(), OPS[use.op].model_fields
    has = {"affine": "weight", "elementwise_affine": "weight", "track_running_stats": "running_mean"}
    settings = {name: role in weights for name, role in has.items() if name in fields}
    if "bias" in fields and "weight" in weights:
        settings["bias"] = "bias" in weights
    training = use.arguments.pop("training", use.arguments.pop("use_input_stats", None))
    if "running_mean" in weights:
        use.context.draft.modes.add(training)
    return _generic(use, weights, **settings)


def _embedding(use: Use) -> str:
    weights = use.take_weights()
    rows, width = weights["weight"].value.shape
    if use.arguments["padding_idx"] == -1:
        del use.arguments["padding_idx"]
    return _generic(use, weights, num_embeddings=rows, embedding_dim=width)


def _prelu(use: Use) -> str:
    weights = use.take_weights()
    return _generic(use, weights, num_parameters=weights["weight"].value.size)


def _dropout(use: Use) -> str:
    if not (use.arguments["train"] and use.arguments["p"]):
        return use.context.name(use.first)
    if use.op != "dropout":
        raise UnsupportedError("train mode")
    use.context.draft.modes.add(True)
    return use.add("dropout", use.first, p=use.arguments["p"])


def _loss(use: Use) -> str:
    use.op = use.op.replace("cross_entropy_loss", "cross_entropy").removesuffix("_nd")
    use.arguments["reduction"] = ("none", "mean", "sum")[use.arguments["reduction"]]
    for role in ("weight", "pos_weight"):
        if (node := use.arguments.get(role)) is not None:
            if use.context.is_variable(node):
                raise UnsupportedError(f"a computed {role}")
            use.arguments[role] = use.context.value(node).tolist()
    return _generic(use)


def _broadcast(use: Use) -> str:
    node, shape = use.first[use.result or 0], list(use.output.shape)
    return use.context.name(node) if use.shape(node) == shape else use.add("expand", node, size=shape)


def _logic(use: Use) -> str:
    """The catalogue has no logic, but a choice between 0 and 1 can be compared."""
    if any(use.context.value(node).dtype != torch.bool for node in use.arguments.values()):
        raise UnsupportedError("integers")
    first, *others = (_as_float(use, node) for node in use.arguments.values())
    if not others:
        return use.add("eq", first, other=0)
    return use.add("ne", use.add("mul" if "and" in use.op else "add", first, *others), other=0)


def _einsum(use: Use) -> str:
    """One batched matrix product, between the sums and rearrangements that the equation asks for."""
    equation, operands = use.arguments["equation"].replace(" ", ""), use.arguments["tensors"]
    match = re.fullmatch(r"(\w+),(\w+)->(\w*)", equation)
    if not match or any(len(set(word)) < len(word) for word in match.groups()):
        raise UnsupportedError(f"the equation {equation}")
    left, right, result = match.groups()
    sizes = dict(zip(left + right, use.shape(operands[0]) + use.shape(operands[1]), strict=True))
    is_broadcast = [sizes[axis] for axis in left] != use.shape(operands[0])
    if is_broadcast or not set(left) ^ set(right) <= set(result):
        raise UnsupportedError(f"the equation {equation}")
    batch, inner = ([axis for axis in left if axis in right and (axis in result) == kept] for kept in (True, False))
    rows, columns = [axis for axis in left if axis not in right], [axis for axis in right if axis not in left]

    def arranged(node: Any, axes: str, *groups: list[str]) -> str:
        permuted = use.add("permute", node, dims=[axes.index(axis) for group in groups for axis in group])
        return use.add("reshape", permuted, shape=[math.prod(sizes[axis] for axis in group) for group in groups])

    factors = arranged(operands[0], left, batch, rows, inner), arranged(operands[1], right, batch, inner, columns)
    order = batch + rows + columns
    product = use.add("reshape", use.add("matmul", *factors), shape=[sizes[axis] for axis in order])
    return product if order == list(result) else use.add("permute", product, dims=list(map(order.index, result)))


def _cell(use: Use) -> str:
    """A recurrent layer over a sequence of one step."""
    given = use.arguments
    nodes = {"weight_ih": given["w_ih"], "weight_hh": given["w_hh"], "bias_ih": given["b_ih"], "bias_hh": given["b_hh"]}
    weights = {f"{role}_l0": use.context.stored(node) for role, node in nodes.items() if node is not None}
    stored = {role: weight for role, weight in weights.items() if weight}
    if len(stored) != len(weights):
        raise UnsupportedError("computed weights")
    states = given["hx"] if isinstance(given["hx"], list | tuple) else [given["hx"]]
    op, _, nonlinearity = use.op.removesuffix("_cell").partition("_")
    name = use.add(
        op,
        use.add("unsqueeze", use.first, dim=1),
        *(use.add("unsqueeze", state, dim=0) for state in states),
        weights=stored,
        hidden_size=use.output.shape[-1],
        bias=given["b_ih"] is not None,
        output="cell" if use.result else "hidden",
        **({"nonlinearity": nonlinearity} if nonlinearity else {}),
    )
    return use.add("select", name, dim=0, index=0)


def _attention(use: Use) -> str:
    if not (rate := use.arguments["dropout_p"]):
        return _generic(use)
    # The catalogue's attention has no dropout, so it is written out.
    query, key, value, mask = (use.arguments[name] for name in ("query", "key", "value", "attn_mask"))
    scores = use.add("matmul", query, use.add("transpose", key, dim0=-2, dim1=-1))
    scores = use.add("mul", scores, other=use.arguments["scale"] or use.shape(query)[-1] ** -0.5)
    if use.arguments["is_causal"]:
        future = torch.ones(use.shape(query)[-2], use.shape(key)[-2], dtype=torch.bool).triu(1)
        scores = use.add("masked_fill", scores, use.context.draft.add_input("future", future.numpy()), value=-torch.inf)
    elif mask is not None and use.context.value(mask).dtype == torch.bool:
        scores = use.add("where", mask, scores, use.context.draft.add_input("masked", torch.tensor(-1e30).numpy()))
    elif mask is not None:
        scores = use.add("add", scores, mask)
    use.context.draft.modes.add(True)
    return use.add("matmul", use.add("dropout", use.add("softmax", scores), p=rate), value)


def _is_zeros(node: Any) -> bool:
    return node.target is torch.ops.aten.zeros.default


def _recurrent(use: Use) -> str:
    given = use.arguments
    if "batch_sizes" in given or (given["train"] and given["dropout"]):
        raise UnsupportedError("a packed sequence" if "batch_sizes" in given else f"dropout={given['dropout']}")
    kinds = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] * given["has_biases"])]
    directions = ["", "_reverse"][: 1 + given["bidirectional"]]
    roles = [f"{kind}_l{layer}{way}" for layer in range(given["num_layers"]) for way in directions for kind in kinds]
    stored = list(filter(None, map(use.context.stored, given["params"])))
    if len(stored) != len(roles):
        raise UnsupportedError("a projection or computed weights")
    states = given["hx"] if isinstance(given["hx"], list | tuple) else [given["hx"]]
    op, _, nonlinearity = use.op.partition("_")
    settings: dict[str, Any] = {"nonlinearity": nonlinearity} if nonlinearity else {}
    x = use.first if given["batch_first"] else use.add("transpose", use.first, dim0=0, dim1=1)
    name = use.add(
        op,
        x,
        *([] if all(map(_is_zeros, states)) else states),
        weights=dict(zip(roles, stored, strict=True)),
        hidden_size=use.shape(states[0])[-1],
        num_layers=given["num_layers"],
        bias=given["has_biases"],
        bidirectional=given["bidirectional"],
        output=("sequence", "hidden", "cell")[use.result or 0],
        **settings,
    )
    return name if given["batch_first"] or use.result else use.add("transpose", name, dim0=0, dim1=1)


def _slice(use: Use) -> str:
    x, dim, start, end, step = use.arguments.values()
    size = use.shape(x)[dim]
    chosen = range(size)[start:end:step]
    if step > 1:
        return use.add(
            "index_select", x, use.context.draft.add_input("positions", torch.tensor(chosen).numpy()), dim=dim
        )
    return (
        use.context.name(x)
        if len(chosen) == size
        else use.add("narrow", x, dim=dim, start=chosen.start, length=len(chosen))
    )


def _split(use: Use) -> str:
    dim, index = use.arguments["dim"], use.result or 0
    if use.op == "unbind":
        return use.add("select", use.first, dim=dim, index=index)
    sizes = use.arguments.get("split_sizes") or use.arguments.get("split_size")
    sizes = sizes or -(-use.shape(use.first)[dim] // use.arguments["chunks"])
    start = sizes * index if isinstance(sizes, int) else sum(sizes[:index])
    return use.add("narrow", use.first, dim=dim, start=start, length=use.output.shape[dim])


def _reverse_subtract(use: Use) -> str:
    x, other, alpha = use.arguments.values()
    negated = use.add("mul", x, other=-alpha)
    return use.add("add", negated, other) if isinstance(other, fx.Node) else use.add("add", negated, other=other)


def _upsample(use: Use) -> str:
    factors = use.arguments.get("scale_factors")
    settings: dict[str, Any] = {"scale_factor": list(factors)} if factors else {"size": list(use.output.shape[2:])}
    if use.arguments.get("align_corners"):
        settings["align_corners"] = True
    return use.add("interpolate", use.first, mode=re.sub(r"upsample_|\dd", "", use.op), **settings)


def _variance(use: Use) -> str:
    is_unbiased = use.arguments.pop("unbiased", None)
    return _generic(use) if is_unbiased is None else _generic(use, correction=int(is_unbiased))


def _pad(use: Use) -> str:
    if not any(use.arguments["pad"]):
        return use.context.name(use.first)
    return _generic(use)


_RULES: dict[str, Callable[[Use], str]] = {
    "contiguous|clone|alias|to|_to_copy|type_as|lift_fresh_copy": _unchanged,
    "view|reshape|_unsafe_view|view_as|reshape_as|unflatten|squeeze": _reshape,
    "linear": _linear,
    "addmm|baddbmm": _add_product,
    r"conv(_transpose)?\dd": _convolution,
    "(batch|instance|group|layer|rms)_norm": _norm,
    "embedding": _embedding,
    "prelu": _prelu,
    "(feature_)?(alpha_)?dropout": _dropout,
    r"(cross_entropy|mse|l1|smooth_l1|huber|soft_margin)_loss|nll_loss(_nd)?|binary_cross_entropy\w*|kl_div": _loss,
    "__(and|or)__|(logical|bitwise)_(and|or|not)": _logic,
    "einsum": _einsum,
    "broadcast_tensors": _broadcast,
    "(lstm|gru|rnn_tanh|rnn_relu)_cell": _cell,
    "scaled_dot_product_attention": _attention,
    "lstm|gru|rnn_tanh|rnn_relu": _recurrent,
    "slice": _slice,
    "split|split_with_sizes|chunk|unbind": _split,
    "rsub": _reverse_subtract,
    r"upsample_\w+": _upsample,
    "var|std": _variance,
    "pad": _pad,
    "t|mT": lambda use: use.add("transpose", use.first, dim0=-2, dim1=-1),
    "numpy_T": lambda use: use.add("permute", use.first, dims=list(range(use.output.ndim))[::-1]),
    "expand|expand_as|broadcast_to": lambda use: use.add("expand", use.first, size=list(use.output.shape)),
}


def translate_use(use: Use) -> str:
    """The name of the case's node for this call. Raises `UnsupportedError`, with the argument at fault."""
    for pattern, rule in _RULES.items():
        if re.fullmatch(pattern, use.op):
            return rule(use)
    return _generic(use)
