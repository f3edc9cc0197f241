description: Gradients go on accumulating when an epoch's last batch is smaller.
tags: [differences]
inputs:
  x: {shape: [2, 2], uniform: [1, 1]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}
  - {op: sum, name: loss}
train: {epochs: 1, accumulate: 2, optimizer: {type: sgd, lr: 0.1}, loader: {samples: 3}}
expect:
  loss: 4
