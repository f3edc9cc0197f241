description: One sample goes through an instance norm, and a convolution sends it a channels-last gradient.
tags: [differences]
layout: channels_last
inputs:
  x: {shape: [1, 2, 2, 3], requires_grad: true}
model:
  - {op: instance_norm, name: norm, affine: true}
  - {op: conv2d, name: conv, out_channels: 2, kernel_size: 2}
