description: The weight gets a gradient of 1 from each of 600 samples.
tags: [differences]
dtype: bfloat16
inputs:
  x: {shape: [600, 1, 1, 1], scale: 0, offset: 1}
model: [{op: conv2d, name: conv, out_channels: 1, kernel_size: 1, bias: false}, sum]
expect:
  conv.weight.grad: [[[[600]]]]
