description: A tag for each word, from two bidirectional LSTM layers. Tag 0 marks padding and is left out of the loss.
tags: [models]
seed: 11
inputs:
  words: {shape: [4, 7], dtype: int64, high: 40}
  tags: {shape: [4, 7], dtype: int64, high: 5}
model:
  - {op: embedding, name: embed, num_embeddings: 40, embedding_dim: 8}
  - {op: dropout, p: 0.2}
  - {op: lstm, name: encoder, hidden_size: 6, num_layers: 2, bidirectional: true}
  - {op: linear, name: scores, out_features: 5}
  - {op: transpose, name: by_class, dim0: 1, dim1: 2}
  - {op: cross_entropy, name: loss, inputs: [by_class, tags], ignore_index: 0, weight: [1, 0.5, 2, 1, 1.5]}
train:
  steps: 5
  optimizer: {type: adam, lr: 0.01, clip: {type: norm, max_norm: 0.1}}
