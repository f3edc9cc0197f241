description: >-
  A bias before batch norm has a true gradient of zero. Adam turns its rounding into full-sized steps, in a different
  direction in every framework.
tags: [numerics]
inputs:
  x: {shape: [16, 3, 8, 8]}
  label: {shape: [16], dtype: int64, high: 4}
model:
  - {op: conv2d, name: conv, out_channels: 6, kernel_size: 3}
  - {op: batch_norm, name: bn, momentum: 0}
  - relu
  - {op: adaptive_avg_pool2d, output_size: 1}
  - flatten
  - {op: linear, name: logits, out_features: 4}
  - {op: cross_entropy, inputs: [logits, label]}
train:
  steps: 15
  optimizer: {type: adam, lr: 0.01}
