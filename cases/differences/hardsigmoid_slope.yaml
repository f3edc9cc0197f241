description: Hardsigmoid's slope is 1/6, to all the digits of float64.
tags: [differences]
dtype: float64
inputs:
  x: {values: [-2, 1], requires_grad: true}
model:
  - {op: hardsigmoid, name: y}
  - {op: sum, name: loss}
expect:
  y: [0.16666666666666666, 0.6666666666666666]
