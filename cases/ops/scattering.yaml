description: Reads and writes at given positions. Terms for one place add up.
tags: [ops]
inputs:
  x: {shape: [4, 5], requires_grad: true}
  source: {shape: [4, 2], requires_grad: true}
  terms: {shape: [3, 5], requires_grad: true}
  columns: {values: [[0, 3], [4, 1], [2, 0], [1, 2]], dtype: int64}
  repeated: {values: [[1, 1], [0, 4], [3, 3], [2, 0]], dtype: int64}
  rows: {values: [3, 0, 3], dtype: int64}
  pairs: {values: [[1], [-1]], dtype: int64}
model:
  - {op: scatter, name: cleared, inputs: [x, repeated], dim: 1, value: -1.5}
  - {op: scatter, name: written, inputs: [cleared, columns, source], dim: -1}
  - {op: scatter_add, name: summed, inputs: [written, repeated, source], dim: 1}
  - {op: index_add, name: added, inputs: [summed, rows, terms], dim: 0, alpha: 0.5}
  - {op: one_hot, name: hot, inputs: [rows], num_classes: 4}
  - {op: floor_divide, name: halved, inputs: [pairs], other: 2}
  - {op: index, name: picked, inputs: [added, halved, rows]}
  - {op: index, inputs: [picked, hot], dim: 1}
