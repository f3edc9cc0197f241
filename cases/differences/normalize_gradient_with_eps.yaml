description: An eps far below the norm has no effect on the gradient.
tags: [differences]
inputs:
  x: {values: [[3, 4]], requires_grad: true}
model:
  - {op: normalize, eps: 0.1}
  - {op: sum, name: loss}
expect:
  x.grad: [[0.032, -0.024]]
