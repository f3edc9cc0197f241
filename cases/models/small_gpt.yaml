description: >-
  Two pre-norm transformer blocks with causal attention and learned positions. The output layer shares the
  embedding's weight. AdamW without decay on the norms, warm-up and clipping.
tags: [models]
seed: 7
inputs:
  ids: {shape: [4, 8], dtype: int64, high: 20}
  next_ids: {shape: [32], dtype: int64, high: 20}
  positions: {values: [0, 1, 2, 3, 4, 5, 6, 7], dtype: int64}
  vocabulary:
    values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    dtype: int64
model:
  - {op: embedding, name: token, inputs: [ids], num_embeddings: 20, embedding_dim: 16, init: {weight: {normal: [0, 0.3]}}}
  - {op: embedding, name: position, inputs: [positions], num_embeddings: 8, embedding_dim: 16, init: {weight: {normal: [0, 0.3]}}}
  - {op: add, inputs: [token, position]}
  - op: sequential
    name: first
    layers: &block
      - {op: identity, name: stream}
      - {op: layer_norm, name: attention_norm}
      - {op: multi_head_attention, name: attention, num_heads: 4, is_causal: true}
      - {op: dropout, name: attended, p: 0.1}
      - {op: add, name: mixed, inputs: [stream, attended]}
      - {op: layer_norm, name: mlp_norm}
      - {op: linear, name: up, out_features: 32}
      - {op: gelu, approximate: tanh}
      - {op: linear, name: down, out_features: 16}
      - {op: add, inputs: [mixed, down]}
  - {op: sequential, name: second, layers: *block}
  - {op: layer_norm, name: final_norm}
  # Every row of the table, since a linear layer would keep it transposed in Paddle and could not share it.
  - {op: embedding, inputs: [vocabulary], num_embeddings: 20, embedding_dim: 16, tie: {weight: token.weight}}
  - {op: transpose, name: table, dim0: 0, dim1: 1}
  - {op: matmul, name: logits, inputs: [final_norm, table]}
  - {op: flatten, name: rows, start_dim: 0, end_dim: 1}
  - {op: cross_entropy, name: loss, inputs: [rows, next_ids]}
train:
  steps: 5
  optimizer:
    type: adamw
    lr: 3e-3
    betas: [0.9, 0.95]
    weight_decay: 0.1
    groups:
      - params: [first.attention_norm, first.mlp_norm, second.attention_norm, second.mlp_norm, final_norm]
        weight_decay: 0
    schedule: {type: linear, start_factor: 0.25, total_iters: 3}
    clip: {type: norm, max_norm: 1}
