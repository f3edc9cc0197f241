description: Adam's first step is lr, whether the gradient is sparse or dense.
tags: [differences]
inputs:
  ids: {values: [0], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 1, embedding_dim: 1, sparse: true, init: {weight: 1}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: adam, lr: 0.1}}
expect:
  table.weight: [[0.9]]
