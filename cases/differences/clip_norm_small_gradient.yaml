description: Clipping divides by the norm plus 1e-6, which halves a gradient of that size once more.
tags: [differences]
inputs:
  x: {values: [[1e-6]]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 0}}
  - {op: sum, name: loss}
train:
  steps: 1
  optimizer: {type: sgd, lr: 1e6, clip: {type: norm, max_norm: 5e-7}}
expect:
  fc.weight: [[-0.25]]
