description: A single output is the average of the two middle elements, so they share its gradient.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4]]], requires_grad: true}
model:
  - {op: interpolate, name: resized, size: 1, mode: linear}
  - {op: sum, name: loss}
expect:
  resized: [[[2.5]]]
  x.grad: [[[0, 0.5, 0.5, 0]]]
