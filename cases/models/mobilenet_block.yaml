description: An inverted residual block with a depthwise convolution and squeeze-and-excitation, as in MobileNetV3.
tags: [models]
seed: 5
inputs:
  features: {shape: [4, 4, 8, 8]}
  label: {shape: [4], dtype: int64, high: 5}
model:
  - op: sequential
    name: expand
    layers:
      - {op: conv2d, name: conv, out_channels: 12, kernel_size: 1, bias: false}
      - {op: batch_norm, name: bn, eps: 1e-3, momentum: 0.01}
      - relu6
  - op: sequential
    name: depthwise
    layers:
      - {op: conv2d, name: conv, out_channels: 12, kernel_size: 5, padding: 2, groups: 12, bias: false}
      - {op: batch_norm, name: bn, eps: 1e-3, momentum: 0.01}
      - hardswish
  - op: sequential
    name: gate
    layers:
      - {op: adaptive_avg_pool2d, output_size: 1}
      - {op: conv2d, name: squeeze, out_channels: 3, kernel_size: 1}
      - relu
      - {op: conv2d, name: excite, out_channels: 12, kernel_size: 1}
      - hardsigmoid
  - {op: mul, inputs: [depthwise, gate]}
  - {op: conv2d, name: project, out_channels: 4, kernel_size: 1, bias: false}
  - {op: batch_norm, name: project_bn, eps: 1e-3, momentum: 0.01}
  - {op: add, inputs: [project_bn, features]}
  - {op: avg_pool2d, kernel_size: 4}
  - flatten
  - {op: dropout, name: drop, p: 0.2}
  - {op: linear, name: logits, out_features: 5}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 4
  optimizer: {type: adamw, lr: 2e-3}
