description: The same probability of e^-80, from softmin.
tags: [differences]
inputs:
  x: {values: [[80, 0]], requires_grad: true}
model:
  - {op: softmin, name: p}
  - {op: log, name: log_p}
expect:
  log_p: [[-80, 0]]
