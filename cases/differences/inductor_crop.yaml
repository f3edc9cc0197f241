description: A crop of a flattened feature map, without gradients.
tags: [differences]
inference: true
inputs:
  x: {shape: [3, 1, 4, 4]}
model:
  - {op: conv2d, name: stem, out_channels: 50, kernel_size: 2}
  - {op: batch_norm, name: norm}
  - {op: flatten, start_dim: 1}
  - {op: pad, name: crop, pad: [0, -400]}
  - {op: linear, name: head, out_features: 4}
