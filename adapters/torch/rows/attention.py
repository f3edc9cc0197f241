import numpy as np

from harness.adapter.ops import MultiHeadAttention, RotaryEmbedding, ScaledDotProductAttention, Spec
from harness.adapter.table import Arguments, Row, Spelling, function_row, invocation, placeholders

from ..aten import Use

_FAR = {"float16": 6e4}


def _read_attention(use: Use) -> str:
    if not (rate := use.arguments["dropout_p"]):
        return use.as_op()
    # The catalogue's attention has no dropout, so it is written out.
    query, key, value, mask = (use.arguments[name] for name in ("query", "key", "value", "attn_mask"))
    lengths = use.shape(query)[-2], use.shape(key)[-2]
    if use.arguments["enable_gqa"]:
        group = use.shape(query)[-3] // use.shape(key)[-3]
        key, value = (use.add("repeat_interleave", each, repeats=group, dim=-3) for each in (key, value))
    scores = use.add("matmul", query, use.add("transpose", key, dim0=-2, dim1=-1))
    scores = use.add("mul", scores, other=use.arguments["scale"] or use.shape(query)[-1] ** -0.5)
    if use.arguments["is_causal"]:
        future = np.triu(np.ones(lengths, bool), 1)
        scores = use.add("masked_fill", scores, use.constant("future", future), value=-np.inf)
    elif mask is not None and use.dtype(mask) == "bool":
        scores = use.add("where", mask, scores, use.cast(-_FAR.get(use.output_dtype, 1e30), use.output_dtype))
    elif mask is not None:
        scores = use.add("add", scores, mask)
    weights = use.add("softmax", scores)
    if mask is not None and use.dtype(mask) == "bool":
        # A query that may see no key attends to none.
        weights = use.add("where", mask, weights, use.cast(0.0, use.output_dtype))
    use.set_training(True)
    return use.add("matmul", use.add("dropout", weights, p=rate), value)


def _multi_head(op: MultiHeadAttention, *inputs: Spec) -> Spelling:
    query, key, value = op.sources(inputs)
    sources = op.sources(tuple(placeholders(len(inputs))))
    if len(inputs) > 3:
        sources.append("attn_mask={3}" if op.mask_type == "attention" else "key_padding_mask={3}")
    if op.is_causal:
        # The layer takes is_causal as a hint only, and wants both masks to be of one dtype.
        dtype = inputs[3].dtype if len(inputs) > 3 else "bool"
        hidden = "True" if dtype == "bool" else "-torch.inf"
        shape = (query.shape[1], key.shape[1])
        sources.append(f"attn_mask=torch.full({shape}, {hidden}, dtype=torch.{dtype}, device={{0}}.device).triu(1)")
    make = invocation(
        "torch.nn.MultiheadAttention",
        embed_dim=query.shape[-1],
        num_heads=op.num_heads,
        bias=op.bias,
        kdim=key.shape[-1],
        vdim=value.shape[-1],
        batch_first=True,
    )
    return Spelling(invocation("{layer}", *sources, need_weights=False, is_causal=op.is_causal) + "[0]", make)


def _attention(op: ScaledDotProductAttention, *inputs: Spec) -> Arguments:
    # Older releases lack enable_gqa.
    return {name: value for name, value in op.arguments.items() if value or name != "enable_gqa"}


def _rotary(op: RotaryEmbedding, x: Spec, positions: Spec | None = None) -> Spelling:
    """PyTorch has no such op. This is the usual formula, in float32 at least."""
    wide, features = "torch.float64" if x.dtype == "float64" else "torch.float32", x.shape[-1]
    exponents = f"torch.arange(0, {features}, 2, dtype={wide}, device={{0}}.device) / {features}"
    places = "{1}" if positions else f"torch.arange({x.shape[-2]}, device={{0}}.device)"
    angles = f"{places}.unsqueeze(-1) * (1 / {op.base!r} ** ({exponents}))"
    sizes, axis = ((-1, 2), -1) if op.interleaved else ((2, -1), -2)
    turn = f"lambda a, b, t: torch.stack([a * t.cos() - b * t.sin(), b * t.cos() + a * t.sin()], {axis})"
    pairs = f"{{0}}.to({wide}).unflatten(-1, {sizes}).unbind({axis})"
    return Spelling(f"({turn})(*{pairs}, {angles}).flatten(-2).to({{0}}.dtype)")


ROWS = {
    "rotary_embedding": Row(_rotary),
    "multi_head_attention": Row(_multi_head, "MultiheadAttention"),
    "scaled_dot_product_attention": function_row(
        "torch.nn.functional.scaled_dot_product_attention",
        _attention,
        calls={"scaled_dot_product_attention": _read_attention},
    ),
}
