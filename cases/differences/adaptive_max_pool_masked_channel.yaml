description: A channel that is all -inf keeps its gradient away from the channel before it.
tags: [differences]
inputs:
  x: {values: [[[2, 1], [-.inf, -.inf]]], requires_grad: true}
model:
  - {op: adaptive_max_pool1d, output_size: 1}
