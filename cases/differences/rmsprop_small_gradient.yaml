description: Epsilon is added after the root, so the first step is about 10 * lr even for a small gradient.
tags: [differences]
inputs:
  x: {values: [[1e-4]]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: rmsprop, lr: 0.01, alpha: 0.99, eps: 1e-8}}
expect:
  fc.weight: [[0.9001]]
