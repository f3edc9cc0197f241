description: The gradient of a product that underflows is the other factor, which does not.
tags: [differences]
inputs:
  x: {values: [1.0e-25, 1.0e-25], requires_grad: true}
model:
  - {op: cumprod, dim: 0}
  - {op: sum, name: loss}
expect:
  x.grad: [1, 1.0e-25]
