description: Clipping by each norm and by value, before weight decay is added. One limit is never reached.
tags: [optimizers]
matrix:
  clip:
    two_norm: {type: norm, max_norm: 0.3}
    one_norm: {type: norm, max_norm: 0.5, norm_type: 1}
    largest: {type: norm, max_norm: 0.1, norm_type: .inf}
    unreached: {type: norm, max_norm: 100}
    value: {type: value, clip_value: 0.05}
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train:
  steps: 3
  optimizer: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.1, clip: $clip}
