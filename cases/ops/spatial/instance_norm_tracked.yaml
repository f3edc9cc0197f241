description: Instance norm with running statistics, trained and then in eval mode.
tags: [ops]
inputs:
  x: {shape: [3, 2, 6], scale: 2, offset: 1, requires_grad: true}
  target: {shape: [3, 2, 6]}
model:
  - {op: instance_norm, name: norm, affine: true, track_running_stats: true, momentum: 0.3}
  - {op: mse_loss, name: loss, inputs: [norm, target]}
train:
  steps: 3
  optimizer: {type: sgd, lr: 0.1}
  events: [{step: 2, layers: eval}]
