description: One id is looked up 3,000 times, and gets a gradient of 1 each time.
tags: [differences]
matrix: {dtype: [bfloat16, float16]}
dtype: $dtype
inputs:
  ids: {shape: [3000], dtype: int64, high: 1}
model: [{op: embedding, name: table, num_embeddings: 2, embedding_dim: 2}, sum]
expect:
  table.weight.grad: [[3000, 3000], [0, 0]]
