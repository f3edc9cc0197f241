description: Output i is element floor(i / 2.2), although the size happens to double.
tags: [differences]
inputs:
  x: {values: [[[[1, 2, 3, 4]]]], requires_grad: true}
model:
  - {op: interpolate, name: resized, scale_factor: [1, 2.2]}
expect:
  resized: [[[[1, 1, 1, 2, 2, 3, 3, 4]]]]
