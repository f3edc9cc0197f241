description: The gradient of a product with one zero factor.
tags: [differences]
inputs:
  x: {values: [2, 0, 3], requires_grad: true}
model:
  - prod
  - {op: sum, name: loss}
expect:
  x.grad: [0, 6, 0]
