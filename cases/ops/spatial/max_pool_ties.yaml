description: Windows with tied maxima, apart and overlapping. Any split of a window's gradient among its ties is right.
tags: [ops]
inputs:
  x: {values: [[[[1, 1, 0, 2], [1, 0, 2, 2], [-1, -1, 2, 0], [-1, -1, 0, 0]]]], requires_grad: true}
model:
  - {op: max_pool2d, name: apart, inputs: [x], kernel_size: 2}
  - {op: max_pool2d, name: overlapping, inputs: [x], kernel_size: 3, stride: 1}
  - {op: adaptive_max_pool2d, name: adaptive, inputs: [x], output_size: [2, 3]}
  - {op: cat, inputs: [apart, overlapping, adaptive], dim: 3}
