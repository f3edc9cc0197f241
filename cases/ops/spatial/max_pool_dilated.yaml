description: Max pooling over a dilated window.
tags: [ops]
inputs:
  x: {shape: [2, 2, 7, 8], requires_grad: true}
model:
  - {op: max_pool2d, kernel_size: [2, 3], stride: [1, 2], padding: 1, dilation: 2}
