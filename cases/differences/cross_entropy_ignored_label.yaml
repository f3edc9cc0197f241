description: A label of -100 is left out of the mean, so the loss is that of the first row.
tags: [differences]
inputs:
  x: {values: [[1, 2, 3], [1, 0, -1]], requires_grad: true}
  label: {values: [0, -100], dtype: int64}
model:
  - {op: cross_entropy, name: loss, inputs: [x, label]}
expect:
  loss: 2.407606
