description: Three batches make one update, so Adam's step count and the schedule move once in three steps.
tags: [optimizers]
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train:
  steps: 9
  accumulate: 3
  optimizer: {type: adam, lr: 0.01, schedule: {type: step, step_size: 1, gamma: 0.5}}
