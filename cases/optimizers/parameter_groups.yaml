description: The head has its own rate and no decay, and one bias has a decay of its own, all under one schedule.
tags: [optimizers]
matrix:
  optimizer:
    sgd: {type: sgd, own: {params: [head], lr: 0.2, weight_decay: 0}}
    adam: {type: adam, own: {params: [head], lr: 0.005, weight_decay: 0, betas: [0.5, 0.9]}}
    adamw: {type: adamw, own: {params: [head], lr: 0.005, weight_decay: 0, eps: 1e-3}}
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train:
  steps: 4
  optimizer:
    type: $optimizer.type
    lr: 0.05
    weight_decay: 0.1
    groups: [$optimizer.own, {params: [hidden.bias], weight_decay: 0.5}]
    schedule: {type: exponential, gamma: 0.7}
