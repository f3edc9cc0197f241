description: Each row that was read moves by lr, in whatever order the ids come.
tags: [differences]
inputs:
  ids: {values: [2, 1], dtype: int64}
model:
  - {op: embedding, name: table, num_embeddings: 3, embedding_dim: 1, sparse: true, init: {weight: 1}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: sgd, lr: 0.25, momentum: 0.5}}
expect:
  table.weight: [[1], [0.75], [0.75]]
