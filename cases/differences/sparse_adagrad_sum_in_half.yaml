description: One id is looked up 600 times, so Adagrad's sum of squares should start at 360,000.
tags: [differences]
dtype: bfloat16
inputs:
  ids: {shape: [600], dtype: int64, high: 1}
model: [{op: embedding, name: table, num_embeddings: 2, embedding_dim: 2, sparse: true}, sum]
train: {steps: 1, optimizer: adagrad}
