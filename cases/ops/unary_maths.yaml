description: Functions of any real number, side by side.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {shape: [4, 6], scale: 2, requires_grad: true}
model:
  - {op: neg, name: neg, inputs: [x]}
  - {op: abs, name: abs, inputs: [x]}
  - {op: exp, name: exp, inputs: [x]}
  - {op: expm1, name: expm1, inputs: [x]}
  - {op: square, name: square, inputs: [x]}
  - {op: sin, name: sin, inputs: [x]}
  - {op: cos, name: cos, inputs: [x]}
  - {op: atan, name: atan, inputs: [x]}
  - {op: erf, name: erf, inputs: [x]}
  - {op: sign, name: sign, inputs: [x]}
  - {op: floor, name: floor, inputs: [x]}
  - {op: ceil, name: ceil, inputs: [x]}
  - {op: clamp, name: clamp, inputs: [x], min: -0.3, max: 1}
  - {op: clamp, name: at_most, inputs: [x], max: 0.5}
  - op: stack
    inputs: [neg, abs, exp, expm1, square, sin, cos, atan, erf, sign, floor, ceil, clamp, at_most]
