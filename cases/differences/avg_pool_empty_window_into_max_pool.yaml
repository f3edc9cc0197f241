description: With ceil_mode, the stride leads to a third window that holds no input, and is left out.
tags: [differences]
inputs:
  x: {shape: [2, 2, 1, 6], requires_grad: true}
model:
  - {op: avg_pool2d, kernel_size: 1, stride: [2, 3], ceil_mode: true, count_include_pad: false}
  - {op: adaptive_max_pool2d, output_size: [2, 3]}
