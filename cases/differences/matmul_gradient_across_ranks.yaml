description: One batch of matrices multiplies each of two batches, and gets the sum of their gradients.
tags: [differences]
inputs:
  x: {values: [[[[1]], [[2]]], [[[3]], [[4]]]], requires_grad: true}
  other: {values: [[[5]], [[6]]], requires_grad: true}
model:
  - {op: matmul, inputs: [x, other]}
  - {op: sum, name: loss}
expect:
  other.grad: [[[4]], [[6]]]
