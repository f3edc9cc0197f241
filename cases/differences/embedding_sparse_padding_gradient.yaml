description: The padding row gets no gradient, sparse or not.
tags: [differences]
inputs:
  ids: {values: [0, 1], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 2, embedding_dim: 1, padding_idx: 0, sparse: true, init: {weight: [[0], [1]]}}
  - {op: sum, name: loss}
expect:
  table.weight.grad: [[0], [1]]
