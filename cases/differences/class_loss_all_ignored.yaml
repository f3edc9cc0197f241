description: When every label is ignored, the mean is 0 / 0, and no gradient flows.
tags: [differences]
matrix:
  op: [cross_entropy, nll_loss]
inputs:
  x: {values: [[1, 2]], requires_grad: true}
  label: {values: [1], dtype: int64}
model:
  - {op: $op, name: loss, inputs: [x, label], ignore_index: 1}
expect:
  loss: .nan
  x.grad: [[0, 0]]
