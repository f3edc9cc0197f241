description: >-
  A Llama block: RMS norms, rotary embedding, causal attention with four query heads on two heads of keys and values,
  and a SwiGLU. AdamW with clipping.
tags: [models]
matrix:
  precision:
    float32: {dtype: float32, autocast: null}
    bfloat16: {dtype: bfloat16, autocast: null}
    autocast: {dtype: float32, autocast: bfloat16}
dtype: $precision.dtype
autocast: $precision.autocast
inputs:
  ids: {shape: [2, 8], dtype: int64, high: 24}
  next_ids: {shape: [16], dtype: int64, high: 24}
model:
  - {op: embedding, name: stream, inputs: [ids], num_embeddings: 24, embedding_dim: 16}
  - {op: rms_norm, name: attention_norm, eps: 1e-5}
  - {op: linear, name: qkv, out_features: 32, bias: false}
  - {op: unflatten, dim: -1, unflattened_size: [8, 4]}
  - {op: transpose, name: heads, dim0: 1, dim1: 2}
  - {op: split, inputs: [heads], split_size_or_sections: [4, 2, 2], dim: 1, output: 0}
  - {op: rotary_embedding, name: query}
  - {op: split, inputs: [heads], split_size_or_sections: [4, 2, 2], dim: 1, output: 1}
  - {op: rotary_embedding, name: key}
  - {op: split, name: value, inputs: [heads], split_size_or_sections: [4, 2, 2], dim: 1, output: 2}
  - {op: scaled_dot_product_attention, name: attention, inputs: [query, key, value], is_causal: true, enable_gqa: true}
  - {op: transpose, dim0: 1, dim1: 2}
  - {op: flatten, start_dim: 2}
  - {op: linear, name: out, out_features: 16, bias: false}
  - {op: add, name: mixed, inputs: [stream, out]}
  - {op: rms_norm, name: mlp_norm, eps: 1e-5}
  - {op: linear, name: up, out_features: 24, bias: false}
  - {op: linear, name: gate, inputs: [mlp_norm], out_features: 24, bias: false}
  - {op: silu, name: opening}
  - {op: mul, inputs: [opening, up]}
  - {op: linear, name: down, out_features: 16, bias: false}
  - {op: add, inputs: [mixed, down]}
  - {op: rms_norm, name: final_norm, eps: 1e-5}
  - {op: linear, name: head, out_features: 24, bias: false}
  - {op: flatten, name: logits, start_dim: 0, end_dim: 1}
  - {op: cross_entropy, name: loss, inputs: [logits, next_ids]}
train:
  steps: 3
  optimizer: {type: adamw, lr: 1e-2, betas: [0.9, 0.95], weight_decay: 0.1, clip: {type: norm, max_norm: 1}}
