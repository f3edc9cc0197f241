description: A U-Net of two levels that labels each pixel. It goes up by a transposed convolution, then by interpolation.
tags: [models]
seed: 6
inputs:
  image: {shape: [2, 1, 12, 12]}
  label: {shape: [2, 12, 12], dtype: int64, high: 3}
model:
  - {op: conv2d, name: down1, out_channels: 4, kernel_size: 3, padding: same}
  - {op: relu, name: skip1}
  - {op: max_pool2d, kernel_size: 2}
  - {op: conv2d, name: down2, out_channels: 6, kernel_size: 3, padding: 1, padding_mode: reflect, bias: false}
  - {op: instance_norm, name: down2_norm, affine: true}
  - {op: leaky_relu, name: skip2}
  - {op: max_pool2d, kernel_size: 2}
  - {op: conv2d, name: bottom, out_channels: 8, kernel_size: 3, padding: 1}
  - relu
  - {op: conv_transpose2d, name: up2, out_channels: 6, kernel_size: 2, stride: 2}
  - {op: cat, inputs: [skip2, up2], dim: 1}
  - {op: conv2d, name: merge2, out_channels: 4, kernel_size: 3, padding: 1}
  - {op: group_norm, name: merge2_norm, num_groups: 2}
  - silu
  - {op: interpolate, name: up1, scale_factor: 2, mode: bilinear}
  - {op: cat, inputs: [skip1, up1], dim: 1}
  - {op: conv2d, name: merge1, out_channels: 4, kernel_size: 3, padding: 1}
  - relu
  - {op: conv2d, name: logits, out_channels: 3, kernel_size: 1}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 4
  optimizer: {type: adam, lr: 2e-3}
