description: A residual FC net in float64, with a layer that is frozen for a while and a new learning rate.
tags: [basics]
dtype: float64
inputs:
  x: {shape: [8, 12], requires_grad: true}
  target: {shape: [8, 2]}
model:
  - {op: linear, name: first, out_features: 12}
  - tanh
  - {op: add, name: residual, inputs: [tanh_1, x]}
  - {op: linear, name: second, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [second, target]}
train:
  steps: 8
  optimizer: {type: adam, lr: 0.01}
  events:
    - {step: 2, freeze: [first]}
    - {step: 4, unfreeze: [first], lr: 0.001}
    - {step: 7, batch: 3}
