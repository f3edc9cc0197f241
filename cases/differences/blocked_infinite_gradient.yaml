description: A square root sends an infinite gradient back to an element that the op before it zeroed, and must block.
tags: [differences]
matrix:
  gate:
    relu: relu
    relu6: relu6
    hardtanh: {op: hardtanh, min_val: 0, max_val: 5}
    threshold: {op: threshold, threshold: 1, value: 0}
    hardshrink: hardshrink
    maximum: {op: maximum, other: 0}
inputs:
  x: {values: [-0.25, 4], requires_grad: true}
model: [$gate, sqrt, sum]
expect:
  x.grad: [0, 0.25]
