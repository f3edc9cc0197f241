description: Two equal vectors of length 5e-5 have a similarity of 1, as each norm is far above eps.
tags: [differences]
inputs:
  a: {values: [[3e-5, 4e-5]]}
model:
  - {op: cosine_similarity, name: similarity, inputs: [a, a]}
expect:
  similarity: [1]
