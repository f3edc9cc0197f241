description: Eight values of 10,000 have an average that float16 holds, and a sum that it does not.
tags: [differences]
dtype: float16
inputs:
  x: {shape: [1, 1, 4, 2, 2], scale: 0, offset: 10000}
model: [{op: adaptive_avg_pool3d, output_size: [2, 1, 1]}]
