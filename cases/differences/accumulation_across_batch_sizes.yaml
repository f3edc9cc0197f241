description: Gradients go on accumulating when the batch changes size.
tags: [differences]
inputs:
  x: {shape: [4, 2]}
model:
  - {op: linear, name: fc, out_features: 2}
  - {op: sum, name: loss}
train:
  steps: 2
  accumulate: 2
  optimizer: {type: sgd, lr: 0.1}
  events: [{step: 1, batch: 3}]
