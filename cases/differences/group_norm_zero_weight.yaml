description: A weight that starts at 0, as in the last norm of a residual block, gets a gradient.
tags: [differences]
inputs:
  x: {values: [[[1, 2], [4, 7]]], requires_grad: true}
model:
  - {op: group_norm, name: norm, num_groups: 1, init: {weight: [0, 1], bias: 0}}
  - {op: sum, name: loss}
expect:
  norm.weight.grad: [-1.745741, 1.745741]
