description: >-
  A mixture-of-experts block as in Mixtral. A router sends each token to two of four SwiGLU experts, and a second loss
  balances their load.
tags: [models]
matrix:
  precision:
    float32: {dtype: float32, autocast: null}
    bfloat16: {dtype: bfloat16, autocast: null}
    autocast: {dtype: float32, autocast: bfloat16}
dtype: $precision.dtype
autocast: $precision.autocast
inputs:
  x: {shape: [12, 8], requires_grad: true}
  target: {shape: [12, 8]}
model:
  - {op: rms_norm, name: tokens, inputs: [x], eps: 1e-5}
  - {op: linear, name: router, out_features: 4, bias: false}
  - {op: softmax, name: scores}
  - {op: topk, name: chosen, k: 2, output: indices}
  - {op: gather, name: best, inputs: [scores, chosen], dim: 1}
  - {op: sum, name: total, dim: 1, keepdim: true}
  - {op: div, inputs: [best, total]}
  - {op: unsqueeze, name: shares, dim: -1}
  # Each row of these tables is one expert's matrix.
  - {op: embedding, name: up, inputs: [chosen], num_embeddings: 4, embedding_dim: 192, init: &small {weight: {normal: [0, 0.3]}}}
  - {op: unflatten, name: up_matrices, dim: -1, unflattened_size: [8, 24]}
  - {op: embedding, name: down, inputs: [chosen], num_embeddings: 4, embedding_dim: 96, init: *small}
  - {op: unflatten, name: down_matrices, dim: -1, unflattened_size: [12, 8]}
  - {op: reshape, name: rows, inputs: [tokens], shape: [-1, 1, 1, 8]}
  - {op: matmul, name: both, inputs: [rows, up_matrices]}
  - {op: chunk, name: value, inputs: [both], chunks: 2, dim: -1, output: 1}
  - {op: chunk, inputs: [both], chunks: 2, dim: -1, output: 0}
  - {op: silu, name: gate}
  - {op: mul, name: hidden, inputs: [gate, value]}
  - {op: matmul, inputs: [hidden, down_matrices]}
  - {op: squeeze, name: answers, dim: 2}
  - {op: mul, inputs: [answers, shares]}
  - {op: sum, name: mixture, dim: 1}
  - {op: add, name: y, inputs: [x, mixture]}
  - {op: mse_loss, name: error, inputs: [y, target]}
  # The mean score of the experts that are chosen, which is least when the load is even.
  - {op: mean, name: usual, inputs: [scores], dim: 0}
  - {op: index, inputs: [usual, chosen]}
  - {op: mean, name: imbalance}
  - {op: add, name: loss, inputs: [error, imbalance]}
train:
  steps: 3
  optimizer: {type: adamw, lr: 1e-2}
