description: The average of 512 ones is 1.
tags: [differences]
dtype: bfloat16
inputs:
  x: {shape: [1, 1, 16, 8, 8], scale: 0, offset: 1}
model: [{op: adaptive_avg_pool3d, name: pool, output_size: [2, 1, 1]}]
expect:
  pool: [[[[[1]], [[1]]]]]
