description: The shares of a whole add up to 1, so their sum has no gradient.
tags: [differences]
dtype: float16
inputs:
  x: {shape: [1, 3000], scale: 0, offset: 1, requires_grad: true}
model: [{op: normalize, p: 1}, sum]
