description: Arithmetic with a number as the second operand.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {shape: [3, 4], requires_grad: true}
model:
  - {op: add, other: 0.3}
  - {op: pow, exponent: 3}
  - {op: sub, other: -1.5, alpha: 2}
  - {op: div, other: 0.7}
  - {op: remainder, other: -1.3}
  - {op: mul, other: -2}
  - {op: maximum, other: 0.2}
  - {op: minimum, other: 2}
  - {op: pow, exponent: -0.5}
