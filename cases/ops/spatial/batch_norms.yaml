description: Batch norm of each rank, with and without affine parameters, trained and then in eval mode.
tags: [ops]
matrix:
  shape: {rows: [6, 3], images: [3, 3, 4, 5], volumes: [2, 3, 2, 3, 4]}
inputs:
  x: {shape: $shape, scale: 2, offset: 1, requires_grad: true}
  target: {shape: $shape}
model:
  - {op: batch_norm, name: affine, momentum: 0.3, eps: 1e-3}
  - tanh
  - {op: batch_norm, name: plain, affine: false}
  - {op: mse_loss, name: loss, inputs: [plain, target]}
train:
  steps: 3
  optimizer: {type: sgd, lr: 0.1}
  events: [{step: 2, layers: eval}]
