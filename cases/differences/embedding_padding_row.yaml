description: The padding row is returned as it is stored.
tags: [differences]
inputs:
  ids: {values: [0, 1], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 2, embedding_dim: 2, padding_idx: 0, init: {weight: [[1, 2], [3, 4]]}}
expect:
  table: [[1, 2], [3, 4]]
