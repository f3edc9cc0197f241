description: A mixture-of-experts block as in Mixtral. A router sends each token to two of four SwiGLU experts.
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
  - {op: div, name: shares, inputs: [best, total]}
  - {op: mul, name: zeros, inputs: [router], other: 0}
  - {op: scatter, inputs: [zeros, chosen, shares], dim: 1}
  - {op: unsqueeze, name: routing, dim: -1}
  # The four experts lie side by side in each linear layer. Those that were not chosen have a share of 0.
  - {op: linear, name: up, inputs: [tokens], out_features: 96, bias: false}
  - {op: unflatten, name: experts, dim: -1, unflattened_size: [4, 24]}
  - {op: chunk, name: value, inputs: [experts], chunks: 2, dim: -1, output: 1}
  - {op: chunk, inputs: [experts], chunks: 2, dim: -1, output: 0}
  - {op: silu, name: gate}
  - {op: mul, name: hidden, inputs: [gate, value]}
  - {op: mul, inputs: [hidden, routing]}
  - flatten
  - {op: linear, name: mixture, out_features: 8, bias: false}
  - {op: add, name: y, inputs: [x, mixture]}
  - {op: mse_loss, name: loss, inputs: [y, target]}
train:
  steps: 3
  optimizer: {type: adamw, lr: 1e-2}
