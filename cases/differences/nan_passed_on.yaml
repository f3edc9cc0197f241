description: The logarithm of a negative number is NaN, and the op after it must not hide that.
tags: [differences]
matrix:
  after:
    relu: relu
    sign: sign
    max_pool: {op: max_pool1d, kernel_size: 2}
inputs:
  x: {values: [[[-1, 2, 3, 4]]]}
model: [log, $after]
