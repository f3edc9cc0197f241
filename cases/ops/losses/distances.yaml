description: Cosine similarity and pairwise distance, with one operand broadcast.
tags: [ops]
matrix:
  p: [1, 2, 3]
inputs:
  a: {shape: [4, 3, 3], requires_grad: true}
  b: {shape: [1, 3, 3], requires_grad: true}
model:
  - {op: cosine_similarity, name: along_rows, inputs: [a, b]}
  - {op: cosine_similarity, name: along_columns, inputs: [a, b], dim: -1, eps: 1e-6}
  - {op: pairwise_distance, name: distance, inputs: [a, b], p: $p, eps: 1e-3}
  - {op: stack, inputs: [along_rows, along_columns, distance]}
