description: A parameter group's own initial_accumulator_value of 3 halves the first step.
tags: [differences]
inputs:
  x: {values: [[1]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 1}}
  - {op: sum, name: loss}
train:
  steps: 1
  optimizer: {type: adagrad, lr: 0.1, groups: [{params: [fc.bias], initial_accumulator_value: 3}]}
expect:
  fc.weight: [[0.9]]
  fc.bias: [0.95]
