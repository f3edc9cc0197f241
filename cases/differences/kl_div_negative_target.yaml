description: A negative target has no logarithm. NaN shows the mistake, which is often a missing log_target.
tags: [differences]
inputs:
  x: {values: [[-1, -1]], requires_grad: true}
  target: {values: [[-0.5, 0.5]]}
model:
  - {op: kl_div, name: loss, inputs: [x, target], reduction: sum}
expect:
  loss: .nan
