description: Each of 40 weights has a gradient, and so a momentum, of its own.
tags: [differences]
dtype: bfloat16
inputs:
  x: {shape: [1, 40]}
model: [{op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}, sum]
train: {steps: 2, optimizer: {type: sgd, lr: 0.25, momentum: 0.5, fused: true}}
