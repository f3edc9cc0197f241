description: Products of vectors, matrices and broadcast batches of matrices.
tags: [ops]
inputs:
  batch: {shape: [2, 3, 4], requires_grad: true}
  other_batch: {shape: [2, 4, 5], requires_grad: true}
  single: {shape: [1, 5, 4], requires_grad: true}
  matrix: {shape: [4, 6], requires_grad: true}
  column: {shape: [6], requires_grad: true}
  row: {shape: [2], requires_grad: true}
model:
  - {op: bmm, name: paired, inputs: [batch, other_batch]}
  - {op: matmul, name: broadcast, inputs: [paired, single]}
  - {op: matmul, name: by_matrix, inputs: [broadcast, matrix]}
  - {op: matmul, name: by_column, inputs: [by_matrix, column]}
  - {op: matmul, inputs: [row, by_column]}
