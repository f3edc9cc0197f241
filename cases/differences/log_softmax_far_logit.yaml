description: The log-probability of a class whose logit is 100 below the other's.
tags: [differences]
inputs:
  x: {values: [[0, 100]], requires_grad: true}
  label: {values: [0], dtype: int64}
model:
  - {op: log_softmax, name: log_p}
  - {op: nll_loss, name: loss, inputs: [log_p, label]}
expect:
  loss: 100
