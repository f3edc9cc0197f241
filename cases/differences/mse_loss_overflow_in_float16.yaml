description: One square is too large for float16, and the mean is not.
tags: [differences]
dtype: float16
inputs:
  x: {values: [400, 0, 0, 0]}
  target: {values: [0, 0, 0, 0]}
model: [{op: mse_loss, name: loss, inputs: [x, target]}]
expect:
  loss: 40000
