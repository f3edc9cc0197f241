description: A layer in the branch that is not taken has no gradient, so weight decay leaves it alone.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: mean, name: m}
  - {op: lt, name: negative, other: 0}
  - op: cond
    name: gate
    inputs: [fc]
    if: negative
    then: [{op: linear, name: unused, out_features: 1, init: {weight: 2}}]
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: sgd, lr: 0.1, weight_decay: 0.5}}
expect:
  gate.then.unused.weight: [[2]]
