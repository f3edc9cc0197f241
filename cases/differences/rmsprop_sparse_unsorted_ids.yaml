description: Each row that was read moves by ten times lr at first, in whatever order the ids come.
tags: [differences]
inputs:
  ids: {values: [2, 1], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 3, embedding_dim: 1, sparse: true, init: {weight: 1}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: rmsprop, lr: 0.01, eps: 1.0e-12}}
expect:
  table.weight: [[1], [0.9], [0.9]]
