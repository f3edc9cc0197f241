description: The largest element over two of five axes. Paddle leaves its gradient unwritten.
tags: [differences]
inputs:
  x: {values: [[[[[1, 4], [3, 2]]]], [[[[7, 5], [6, 8]]]]], requires_grad: true}
model:
  - {op: amax, dim: [3, 4]}
  - {op: sum, name: loss}
expect:
  x.grad: [[[[[0, 1], [0, 0]]]], [[[[0, 0], [0, 1]]]]]
