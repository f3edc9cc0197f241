description: Several elements are the largest or the smallest. Any split of the gradient among them is right.
tags: [ops]
inputs:
  x: {values: [[1, 3, 3, 1], [2, 2, 2, 2], [0, -1, 4, 4]], requires_grad: true}
model:
  - {op: max, name: max, inputs: [x], dim: 1}
  - {op: min, name: min, inputs: [x], dim: -1}
  - {op: amax, name: amax, inputs: [x], dim: [1]}
  - {op: amin, name: amin, inputs: [x], dim: 1}
  - {op: max, name: overall, inputs: [x]}
  - {op: stack, name: rows, inputs: [max, min, amax, amin]}
  - {op: mul, inputs: [rows, overall]}
