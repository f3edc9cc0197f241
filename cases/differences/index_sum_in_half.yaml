description: One element is read 600 times, and gets a gradient of 1 each time.
tags: [differences]
dtype: bfloat16
inputs:
  x: {values: [1, 2], requires_grad: true}
  ids: {shape: [600], dtype: int64, high: 1}
model: [{op: index, inputs: [x, ids]}, sum]
expect:
  x.grad: [600, 0]
