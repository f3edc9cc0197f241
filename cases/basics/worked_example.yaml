description: One step of SGD on a squared error, with every figure worked out on paper.
tags: [basics]
inputs:
  x: {values: [[2, -1]], requires_grad: true}
  target: {values: [[1]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: [[1.5, 0.5]], bias: 0.5}}
  - {op: mse_loss, name: loss, inputs: [fc, target]}
train:
  steps: 1
  optimizer: {type: sgd, lr: 0.05}
expect:
  fc: [[3]]
  loss: 4
  x.grad: [[6, 2]]
  fc.weight.grad: [[8, -4]]
  fc.weight: [[1.1, 0.7]]
  fc.bias: [0.3]
