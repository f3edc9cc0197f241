description: Activations deep in their flat parts, where a gradient is all rounding, under an optimizer that magnifies it.
tags: [numerics]
inputs:
  x: {shape: [16, 20], scale: 12}
  label: {shape: [16], dtype: int64, high: 4}
model:
  - {op: linear, out_features: 12}
  - tanh
  - {op: linear, out_features: 12, init: {weight: {normal: [0, 4]}}}
  - sigmoid
  - {op: linear, name: logits, out_features: 4, init: {weight: {normal: [0, 2]}}}
  - {op: cross_entropy, inputs: [logits, label]}
train:
  steps: 20
  optimizer: {type: adam, lr: 0.01}
