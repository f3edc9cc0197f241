description: One weight in three layers. Its gradients add up, and it is decayed and updated once a step.
tags: [optimizers]
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 4]}
model:
  - {op: linear, name: first, out_features: 4}
  - tanh
  - {op: linear, name: second, out_features: 4, tie: {weight: first.weight}}
  - tanh
  - {op: linear, name: third, out_features: 4, tie: {weight: first.weight, bias: second.bias}}
  - {op: mse_loss, name: loss, inputs: [third, target]}
train:
  steps: 4
  optimizer: {type: adamw, lr: 0.02, weight_decay: 0.3}
