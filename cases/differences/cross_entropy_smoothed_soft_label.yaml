description: In float64, smoothing a soft label keeps all its digits.
tags: [differences]
dtype: float64
inputs:
  x: {values: [[1, 3]]}
  target: {values: [[0.75, 0.25]]}
model:
  - {op: cross_entropy, name: loss, inputs: [x, target], label_smoothing: 0.1}
expect:
  loss: 1.576928
