description: Each row's extremes get a gradient through `max` and `min`, and another through `amax` and `amin`.
tags: [differences]
inputs:
  x: {values: [[1, 3, 2, 0], [2, 5, 6, 7], [0, -1, 4, 9]], requires_grad: true}
model:
  - {op: max, name: max, inputs: [x], dim: 1}
  - {op: min, name: min, inputs: [x], dim: -1}
  - {op: amax, name: amax, inputs: [x], dim: [1]}
  - {op: amin, name: amin, inputs: [x], dim: 1}
  - {op: max, name: overall, inputs: [x]}
  - {op: stack, name: rows, inputs: [max, min, amax, amin]}
  - {op: mul, inputs: [rows, overall]}
  - {op: sum, name: loss}
expect:
  x.grad: [[0, 18, 0, 18], [18, 0, 0, 18], [0, 18, 0, 58]]
