description: An optimizer that is chosen at run time trains on a loss that was computed before the choice.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: sum, name: first}
  - {op: mean, name: second, inputs: [fc]}
train:
  steps: 2
  losses: outside
  alternate:
    - {loss: first, optimizer: {type: sgd, lr: 0.1}}
    - {loss: second, optimizer: {type: adam}}
expect:
  fc.weight: [[0.9, 0.8]]
