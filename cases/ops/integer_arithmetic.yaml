description: Positions computed on integers, then looked up. The remainder has the divisor's sign.
tags: [ops]
inputs:
  x: {shape: [5, 3], requires_grad: true}
  i: {values: [0, 1, 2, 7], dtype: int64}
  j: {values: [4, 4, 9, 1], dtype: int64}
model:
  - {op: sub, inputs: [i, j]}
  - {op: mul, other: 3}
  - {op: add, other: 1}
  - {op: remainder, name: rows, other: 5}
  - {op: index_select, inputs: [x, rows], dim: 0}
expect:
  rows: [4, 2, 0, 4]
