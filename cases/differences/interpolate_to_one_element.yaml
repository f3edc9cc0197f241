description: A single output is sampled in the middle of the input.
tags: [differences]
inputs:
  x: {values: [[[[1, 2, 3, 4]]]], requires_grad: true}
model:
  - {op: interpolate, name: resized, size: 1, mode: bilinear}
expect:
  resized: [[[[2.5]]]]
