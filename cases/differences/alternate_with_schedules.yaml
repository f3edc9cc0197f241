description: Two optimizers that take turns each follow their own schedule.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: sum, name: loss}
train:
  steps: 4
  alternate:
    - {loss: loss, optimizer: {type: sgd, lr: 0.1, schedule: {type: exponential, gamma: 0.5}}}
    - {loss: loss, optimizer: {type: sgd, lr: 0.2, schedule: {type: exponential, gamma: 0.25}}}
expect:
  fc.weight: [[0.9, 0.8]]
