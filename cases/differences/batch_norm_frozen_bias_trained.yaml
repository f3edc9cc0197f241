description: The weight is trained although the bias is frozen.
tags: [differences]
inputs:
  x: {values: [[1], [2], [4]]}
model:
  - {op: batch_norm, name: bn, frozen: [bias], init: {weight: 1}}
  - {op: select, dim: 0, index: 0}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: sgd, lr: 0.1}}
expect:
  bn.weight: [1.1069042]
