description: The scaled gradient overflows at first, so the momentum starts at the second step.
tags: [differences]
autocast: float16
inputs:
  x: {shape: [1, 40], scale: 0, offset: 1}
model: [{op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}, sum]
train: {steps: 2, optimizer: {type: sgd, lr: 0.25, momentum: 0.5, dampening: 0.5, fused: true, loss_scale: true}}
