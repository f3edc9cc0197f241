description: Instance norm as the first layer, on an input that needs no gradient.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 4]]]}
model:
  - {op: instance_norm, name: norm, affine: true}
  - {op: sum, name: loss}
expect:
  norm.bias.grad: [3]
