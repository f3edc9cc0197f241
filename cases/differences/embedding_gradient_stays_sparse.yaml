description: The gradient of a sparse embedding is rows and values, never a whole table.
tags: [differences]
inputs:
  ids: {values: [2, 0, 2], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 3, embedding_dim: 1, sparse: true}
  - {op: sum, name: loss}
expect:
  table.weight.grad: [[1], [0], [2]]
