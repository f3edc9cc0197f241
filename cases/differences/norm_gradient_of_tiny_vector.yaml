description: The gradient of a norm does not depend on the vector's scale.
tags: [differences]
inputs:
  x: {values: [1.0e-6, 0], requires_grad: true}
model:
  - {op: norm, p: 3}
  - {op: sum, name: loss}
expect:
  x.grad: [1, 0]
