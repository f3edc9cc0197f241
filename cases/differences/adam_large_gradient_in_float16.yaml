description: The first step of Adam is the learning rate, however large the gradient is.
tags: [differences]
dtype: float16
inputs:
  x: {values: [[20000]]}
model: [{op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}, sum]
train: {steps: 1, optimizer: {type: adam, lr: 0.125}}
