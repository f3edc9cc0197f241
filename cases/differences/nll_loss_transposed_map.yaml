description: The scores of a map need not be contiguous.
tags: [differences]
inputs:
  x: {values: [[[[1], [2]], [[3], [4]]]], requires_grad: true}
  label: {values: [[[1]], [[1]]], dtype: int64}
model:
  - {op: transpose, name: scores, dim0: 0, dim1: 2}
  - {op: nll_loss, inputs: [scores, label]}
expect:
  x.grad: [[[[0], [0]], [[-0.5], [-0.5]]]]
