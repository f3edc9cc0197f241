description: Running sums and products, the latter through exact zeros, and a product without any.
tags: [ops]
inputs:
  x: {values: [[2, 0, 3, -1], [0, 1.5, 0, 2], [0.5, -2, 4, 3]], requires_grad: true}
model:
  - {op: cumprod, dim: -1}
  - {op: cumsum, dim: 0}
  - {op: add, other: 0.25}
  - {op: prod, dim: 1, keepdim: true}
