description: The sum of the squares is too large for float16, and their mean is not.
tags: [differences]
dtype: float16
inputs:
  x: {values: [200, 200]}
  target: {values: [0, 0]}
model: [{op: mse_loss, name: loss, inputs: [x, target]}]
expect:
  loss: 40000
