description: An embedding with repeated ids under dropout, trained and then in eval mode.
tags: [ops]
matrix:
  sparse: [false, true]
inputs:
  ids: {shape: [4, 3], dtype: int64, high: 5}
  target: {shape: [4, 3, 6]}
model:
  - {op: embedding, name: table, num_embeddings: 9, embedding_dim: 6, sparse: $sparse}
  - {op: dropout, name: drop, p: 0.3}
  - {op: mse_loss, name: loss, inputs: [drop, target]}
train:
  steps: 3
  optimizer: {type: sgd, lr: 0.5}
  events: [{step: 2, layers: eval}]
