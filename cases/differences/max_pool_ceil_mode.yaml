description: ceil_mode adds no window that would start in the padding.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4, 5]]], requires_grad: true}
model:
  - {op: max_pool1d, name: pool, kernel_size: 2, stride: 2, padding: 1, ceil_mode: true}
expect:
  pool: [[[1, 3, 5]]]
