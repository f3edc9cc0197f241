description: Every one of 40 weights has the gradient 1.
tags: [differences]
dtype: bfloat16
inputs:
  x: {shape: [1, 40], scale: 0, offset: 1}
model: [{op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}, sum]
train: {steps: 1, optimizer: {type: sgd, lr: 0.25, fused: true}}
