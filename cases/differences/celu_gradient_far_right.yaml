description: CELU's gradient at 100, where the exponential of the other side would overflow float32.
tags: [differences]
inputs:
  x: {values: [100, -1], requires_grad: true}
model:
  - celu
  - {op: sum, name: loss}
expect:
  x.grad: [1, 0.367879]
