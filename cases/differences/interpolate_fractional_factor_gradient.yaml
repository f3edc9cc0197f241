description: Each element's gradient counts its copies in the output.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4]]], requires_grad: true}
model:
  - {op: interpolate, name: resized, scale_factor: 2.2}
  - {op: sum, name: loss}
expect:
  resized: [[[1, 1, 1, 2, 2, 3, 3, 4]]]
  x.grad: [[[3, 2, 2, 1]]]
