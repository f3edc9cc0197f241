description: While its norm is below eps, the similarity is linear in a vector.
tags: [differences]
inputs:
  a: {values: [[0.3, 0.4]], requires_grad: true}
  b: {values: [[0.6, 0.8]]}
model:
  - {op: cosine_similarity, name: similarity, inputs: [a, b], eps: 0.8}
  - {op: sum, name: loss}
expect:
  loss: 0.625
  a.grad: [[0.75, 1]]
