from harness.ops import Spec
from harness.ops.attention import ScaledDotProductAttention
from harness.ops.multi_head import MultiHeadAttention
from harness.ops.recurrent import Recurrent

from ...recurrent_spelling import recurrent_call
from ...spelling import Row, Spelling, function, invocation, placeholders


def _recurrent(op: Recurrent, x: Spec, *initial: Spec) -> Spelling:
    arguments = op.arguments
    del arguments["output"]
    make = invocation(f"torch.nn.{op.name.upper()}", input_size=x.shape[-1], **arguments)
    return Spelling(recurrent_call(op, len(initial)), make)


def _attention(op: ScaledDotProductAttention, *inputs: Spec) -> Spelling:
    return function("torch.nn.functional.scaled_dot_product_attention", len(inputs), **op.arguments)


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


ROWS: dict[str, Row] = {
    "gru": _recurrent,
    "lstm": _recurrent,
    "multi_head_attention": _multi_head,
    "rnn": _recurrent,
    "scaled_dot_product_attention": _attention,
}
