description: Each of 900 windows holds the one input, and gives it a gradient of 1.
tags: [differences]
dtype: bfloat16
inputs:
  x: {values: [[[[1]]]], requires_grad: true}
model: [{op: adaptive_avg_pool2d, output_size: 30}, sum]
expect:
  x.grad: [[[[900]]]]
