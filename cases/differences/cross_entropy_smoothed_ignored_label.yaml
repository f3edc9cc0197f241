description: Label smoothing works on a batch that holds the label -100.
tags: [differences]
inputs:
  x: {values: [[1, 2, 3], [1, 0, -1]], requires_grad: true}
  label: {values: [0, -100], dtype: int64}
model:
  - {op: cross_entropy, name: loss, inputs: [x, label], label_smoothing: 0.3}
expect:
  loss: 2.107606
