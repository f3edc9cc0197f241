description: Epsilon is added to the gradient, so a gradient as small as epsilon makes half a step.
tags: [differences]
inputs:
  x: {values: [[1e-8]]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: adamax, lr: 0.1}}
expect:
  fc.weight: [[0.95]]
