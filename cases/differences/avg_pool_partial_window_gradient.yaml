description: The last element lies in a window of three and in a partial one of two.
tags: [differences]
inputs:
  x: {values: [[[[1, 2, 3, 4]]]], requires_grad: true}
model:
  - {op: avg_pool2d, name: pool, kernel_size: [1, 3], stride: [1, 2], padding: [0, 1], ceil_mode: true}
  - {op: sum, name: loss}
expect:
  x.grad: [[[[0.333333, 0.666667, 0.333333, 0.833333]]]]
