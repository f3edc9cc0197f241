description: The bias gets a gradient of 1 from each of 3,000 rows.
tags: [differences]
matrix: {dtype: [bfloat16, float16]}
dtype: $dtype
inputs:
  x: {shape: [3000, 2], scale: 0, offset: 1}
model: [{op: layer_norm, name: norm, frozen: weight}, sum]
expect:
  norm.bias.grad: [3000, 3000]
