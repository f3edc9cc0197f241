description: ceil_mode adds no window that would start in the padding, whose average is 0 / 0.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4, 5]]], requires_grad: true}
model:
  - {op: avg_pool1d, name: pool, kernel_size: 2, stride: 2, padding: 1, ceil_mode: true, count_include_pad: false}
expect:
  pool: [[[1, 2.5, 4.5]]]
