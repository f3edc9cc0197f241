description: KL divergence from probabilities, a zero among them, and from log-probabilities.
tags: [ops]
matrix:
  reduction: [batchmean, none]
inputs:
  student: {shape: [2, 3], requires_grad: true}
  teacher: {shape: [2, 3]}
  p: {values: [[0.25, 0.75, 0], [0.1, 0.3, 0.6]]}
model:
  - {op: log_softmax, name: log_q, inputs: [student]}
  - {op: log_softmax, name: log_p, inputs: [teacher]}
  - {op: kl_div, name: from_p, inputs: [log_q, p], reduction: $reduction}
  - {op: kl_div, name: from_log_p, inputs: [log_q, log_p], log_target: true, reduction: $reduction}
  - {op: stack, inputs: [from_p, from_log_p]}
