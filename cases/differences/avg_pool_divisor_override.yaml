description: A divisor of 1 gives each window's sum, in a partial window too.
tags: [differences]
inputs:
  x: {values: [[[[1, 2, 3]]]], requires_grad: true}
model:
  - {op: avg_pool2d, name: pool, kernel_size: [1, 2], ceil_mode: true, divisor_override: 1}
expect:
  pool: [[[[3, 3]]]]
