description: Large terms that nearly cancel, so that little of the result is significant.
tags: [numerics]
inputs:
  x: {shape: [8, 4], scale: 0.01, offset: 1000, requires_grad: true}
  target: {shape: [8, 2]}
model:
  - {op: linear, name: differences, out_features: 2, init: {weight: [[1.1, -1.1, 0.7, -0.7], [0.3, 0.3, -0.9, 0.3]]}}
  - {op: mse_loss, inputs: [differences, target]}
train:
  steps: 3
  optimizer: {type: adam, lr: 1e-6}
