description: A probability of e^-80, which float32 holds, and its logarithm.
tags: [differences]
inputs:
  x: {values: [[0, 80]], requires_grad: true}
model:
  - {op: softmax, name: p}
  - {op: log, name: log_p}
expect:
  log_p: [[-80, 0]]
