description: Standardized values add up to 0 whatever the input, so their sum has no gradient.
tags: [differences]
inputs:
  x: {values: [[[1, 2], [4, 7]]], requires_grad: true}
model:
  - {op: group_norm, num_groups: 1, affine: false}
  - {op: sum, name: loss}
expect:
  x.grad: [[[0, 0], [0, 0]]]
