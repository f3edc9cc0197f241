description: A new learning rate applies at once to all of the momentum. Without epsilon, nothing else differs.
tags: [differences]
inputs:
  x: {values: [[1]]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}
  - {op: sum, name: loss}
train:
  steps: 3
  optimizer: {type: rmsprop, lr: 0.01, eps: 0, momentum: 0.9, schedule: {type: exponential, gamma: 0.1}}
expect:
  fc.weight: [[0.9]]
