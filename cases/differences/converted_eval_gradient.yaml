description: Eval mode changes what some layers compute. It does not turn gradients off.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: sum, name: loss}
train:
  steps: 1
  optimizer: {type: sgd, lr: 0.1}
  events: [{step: 0, layers: eval}]
expect:
  fc.weight: [[0.9, 0.8]]
