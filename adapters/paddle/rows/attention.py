from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.ops import MultiHeadAttention, RotaryEmbedding, ScaledDotProductAttention, Spec
from harness.adapter.table import Arguments, Row, Spelling, WeightLayout, invocation, placeholders

from ..reading import Reading

_PROJECTIONS = {
    "in_proj_weight": WeightLayout(("q_proj.weight", "k_proj.weight", "v_proj.weight"), transposed=True),
    "in_proj_bias": WeightLayout(("q_proj.bias", "k_proj.bias", "v_proj.bias")),
    "out_proj.weight": WeightLayout(("out_proj.weight",), transposed=True),
    **{f"{letter}_proj_weight": WeightLayout((f"{letter}_proj.weight",), transposed=True) for letter in "qkv"},
}
# To and from Paddle's [batch, length, heads, features], by the number of our axes.
_HEADS_LAYOUTS = {
    2: (".unsqueeze([0, 2])", ".squeeze([0, 2])"),
    3: (".unsqueeze(2)", ".squeeze(2)"),
    4: (".transpose([0, 2, 1, 3])", ".transpose([0, 2, 1, 3])"),
}
_HEADS_FIRST = (".transpose([1, 0, 2]).unsqueeze(0)", ".squeeze(0).transpose([1, 0, 2])")


def _attention(op: ScaledDotProductAttention, *inputs: Spec) -> Spelling:
    rank = len(inputs[0].shape)
    if rank not in _HEADS_LAYOUTS:
        raise UnsupportedError("Paddle's attention takes one batch axis and one axis of heads at most")
    is_grouped = inputs[0].shape[:-2] != inputs[1].shape[:-2]
    there, back = _HEADS_FIRST if is_grouped and rank == 3 else _HEADS_LAYOUTS[rank]
    sources = [source + there for source in placeholders(3)]
    if len(inputs) > 3:
        sources.append(f"{{3}}.unsqueeze({int(not is_grouped)})" if rank == len(inputs[3].shape) == 3 else "{3}")
    target = "paddle.nn.functional.scaled_dot_product_attention"
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    if not is_grouped:
        del arguments["enable_gqa"]
    recent: dict[str, str] = {name: target for name in ("scale", "enable_gqa") if name in arguments}
    return Spelling(invocation(target, *sources, **arguments) + back, recent_arguments=recent)


def _read_attention(given: Arguments) -> Reading | None:
    if given["query"].ndim != 4:
        return None
    sources = {name: given[name].transpose([0, 2, 1, 3]) for name in ("query", "key", "value")}
    settings = {"enable_gqa": given["query"].shape[2] != given["key"].shape[2]}
    return Reading(sources | {"attn_mask": given["attn_mask"]}, settings, axes=[0, 2, 1, 3])


def _rotary(op: RotaryEmbedding, x: Spec, positions: Spec | None = None) -> Spelling:
    """Paddle's fused op has no kernel for the CPU. This is the usual formula, in float32 at least."""
    wide, features = "float64" if x.dtype == "float64" else "float32", x.shape[-1]
    exponents = f"paddle.arange(0, {features}, 2, dtype={wide!r}) / {features}"
    places = f"{{1}}.astype({wide!r})" if positions else f"paddle.arange({x.shape[-2]}, dtype={wide!r})"
    angles = f"{places}.unsqueeze(-1) / paddle.pow(paddle.full([1], {op.base!r}, {wide!r}), {exponents})"
    sizes, axis = ([features // 2, 2], -1) if op.interleaved else ([2, features // 2], -2)
    turn = f"lambda a, b, t: paddle.stack([a * t.cos() - b * t.sin(), b * t.cos() + a * t.sin()], {axis})"
    pairs = f"{{0}}.astype({wide!r}).unflatten(-1, {sizes}).unbind({axis})"
    return Spelling(f"({turn})(*{pairs}, {angles}).flatten(-2).astype({{0}}.dtype)")


def _mask(op: MultiHeadAttention, queries: int, keys: int, mask: Spec | None) -> str:
    """Paddle takes one mask, which broadcasts to the scores. A bool one is true where a key is seen."""
    past = f"paddle.ones([{queries}, {keys}]).tril().astype('bool')"
    if mask is None:
        return past if op.is_causal else "None"
    given = "{3}.logical_not()" if mask.dtype == "bool" else "{3}"
    if op.mask_type == "key_padding":
        given += ".unsqueeze([1, 2])"
    elif len(mask.shape) == 3:
        given += f".reshape([-1, {op.num_heads}, {queries}, {keys}])"
    if not op.is_causal:
        return given
    if mask.dtype == "bool":
        return f"{given}.logical_and({past})"
    return f"{given} + paddle.full([{queries}, {keys}], float('-inf'), dtype={mask.dtype!r}).triu(1)"


def _multi_head(op: MultiHeadAttention, *inputs: Spec) -> Spelling:
    query, key, value = op.sources(inputs)
    mask = _mask(op, query.shape[1], key.shape[1], inputs[3] if len(inputs) > 3 else None)
    make = invocation(
        "paddle.nn.MultiHeadAttention",
        embed_dim=query.shape[-1],
        num_heads=op.num_heads,
        kdim=key.shape[-1],
        vdim=value.shape[-1],
        bias_attr=None if op.bias else False,
    )
    call = invocation("{layer}", *op.sources(tuple(placeholders(len(inputs)))), f"attn_mask={mask}")
    return Spelling(call, make, _PROJECTIONS)


def _read_multi_head(given: Arguments) -> Reading | None:
    import paddle

    layer, query = given["self"], given["query"]
    if given["cache"] is not None or given["attn_mask"] is None:
        return None
    operands = {name: query if given[name] is None else given[name] for name in ("query", "key", "value")}
    scores = [query.shape[0], layer.num_heads, query.shape[1], operands["key"].shape[1]]
    mask: Any = getattr(given["attn_mask"], "converted_from", given["attn_mask"])
    mask = mask if mask.is_floating_point() else mask.astype("bool").logical_not()
    operands["mask"] = mask.expand(scores).flatten(0, 1)
    projections = {"q": layer.q_proj, "k": layer.k_proj, "v": layer.v_proj}
    operands |= {f"{letter}_proj_weight": projection.weight.T for letter, projection in projections.items()}
    operands |= {"out_proj.weight": layer.out_proj.weight.T, "out_proj.bias": layer.out_proj.bias}
    if has_bias := layer.out_proj.bias is not None:
        operands["in_proj_bias"] = paddle.concat([projection.bias for projection in projections.values()])
    return Reading(operands, {"num_heads": layer.num_heads, "bias": has_bias})


def _batch_first(layer: Any, found: Arguments) -> None:
    found["batch_first"] = True


ROWS = {
    "rotary_embedding": Row(_rotary),
    "multi_head_attention": Row(
        _multi_head,
        "MultiHeadAttention",
        {"paddle.nn.MultiHeadAttention.forward": _read_multi_head},
        settings=_batch_first,
    ),
    "scaled_dot_product_attention": Row(
        _attention, calls={"paddle.nn.functional.scaled_dot_product_attention": _read_attention}
    ),
}
