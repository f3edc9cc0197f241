description: The standard deviation of equal elements is at its minimum, so its gradient is zero.
tags: [differences]
inputs:
  x: {values: [2, 2, 2], requires_grad: true}
model:
  - std
  - {op: sum, name: loss}
expect:
  x.grad: [0, 0, 0]
