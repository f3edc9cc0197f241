description: A label whose logit is 100 below the largest costs 100.
tags: [differences]
inputs:
  x: {values: [[0, 100]], requires_grad: true}
  label: {values: [0], dtype: int64}
model:
  - {op: cross_entropy, name: loss, inputs: [x, label]}
expect:
  loss: 100
  x.grad: [[-1, 1]]
