description: A frozen weight of 2 still doubles the input's gradient.
tags: [differences]
inputs:
  x: {values: [[1, 2, 4]], requires_grad: true}
model:
  - {op: layer_norm, name: norm, init: {weight: 2}, frozen: [weight]}
  - {op: select, dim: 1, index: 0}
  - {op: sum, name: loss}
expect:
  x.grad: [[0.458165, -0.68724, 0.229075]]
