description: The norm is too large for float16, and the result is not.
tags: [differences]
dtype: float16
inputs:
  x: {values: [[48000, 64000]]}
model: [{op: normalize, name: unit}]
expect:
  unit: [[0.6, 0.8]]
