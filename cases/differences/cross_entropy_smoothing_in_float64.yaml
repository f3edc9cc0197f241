description: Label smoothing in float64. Paddle's is right to seven digits only.
tags: [differences]
dtype: float64
inputs:
  x: {values: [[0, 0, 0, 0, 0]], requires_grad: true}
  label: {values: [0], dtype: int64}
model:
  - {op: cross_entropy, name: loss, inputs: [x, label], label_smoothing: 0.1}
expect:
  loss: 1.6094379124341003
