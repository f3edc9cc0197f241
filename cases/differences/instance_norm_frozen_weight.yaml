description: The bias gets its gradient although the weight is frozen.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 4]]], requires_grad: true}
model:
  - {op: instance_norm, name: norm, affine: true, frozen: [weight]}
  - {op: sum, name: loss}
expect:
  norm.bias.grad: [3]
