description: Label smoothing does not bring an ignored position back into the loss.
tags: [differences]
inputs:
  x: {values: [[1, 2, 3], [1, 0, -1]], requires_grad: true}
  label: {values: [0, 1], dtype: int64}
model:
  - {op: cross_entropy, name: loss, inputs: [x, label], ignore_index: 1, label_smoothing: 0.3}
expect:
  loss: 2.107606
