description: A convolution with replicated padding passes a gradient to the convolution before it.
tags: [differences]
inputs:
  x: {shape: [2, 2, 4, 4]}
model:
  - {op: conv2d, out_channels: 3, kernel_size: 1}
  - {op: conv2d, out_channels: 2, kernel_size: 3, padding: 1, padding_mode: replicate}
