description: At a logit of exactly 0, the gradient is 0.5 - target. A zero-initialised last layer starts there.
tags: [differences]
inputs:
  x: {values: [0, 0], requires_grad: true}
  target: {values: [0, 1]}
model:
  - {op: binary_cross_entropy_with_logits, name: loss, inputs: [x, target], reduction: sum}
expect:
  loss: 1.386294
  x.grad: [0.5, -0.5]
