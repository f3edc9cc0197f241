description: >-
  Ten layers, with an average pool whose last window is partial. Inductor gets that window's gradient wrong.
tags: [models, nightly]
seed: 10
inputs:
  x: {shape: [4, 1, 12, 12]}
  label: {shape: [4], dtype: int64, high: 3}
model:
  - {op: conv2d, name: first, out_channels: 4, kernel_size: 3}
  - relu
  - {op: conv2d, name: second, out_channels: 4, kernel_size: 3, padding: 1}
  - tanh
  - {op: avg_pool2d, name: pool, kernel_size: 3, stride: 2, padding: 1, ceil_mode: true}
  - {op: flatten, start_dim: 1}
  - {op: linear, name: hidden, out_features: 8}
  - gelu
  - {op: linear, name: logits, out_features: 3}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 2
  optimizer: {type: sgd, lr: 0.1}
