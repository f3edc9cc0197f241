description: Convolutions whose padding copies the input.
tags: [ops]
inputs:
  x: {shape: [2, 2, 5, 4], requires_grad: true}
model:
  - {op: conv2d, name: reflected, out_channels: 3, kernel_size: 3, padding: 2, padding_mode: reflect}
  - {op: conv2d, name: replicated, out_channels: 3, kernel_size: 3, padding: same, dilation: 2, padding_mode: replicate}
  - {op: conv2d, name: wrapped, out_channels: 2, kernel_size: [2, 3], padding: 1, stride: 2, padding_mode: circular}
