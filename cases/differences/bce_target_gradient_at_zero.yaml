description: log(0) counts as -100 in the loss, so the target's gradient is 100.
tags: [differences]
inputs:
  x: {values: [0], requires_grad: true}
  target: {values: [0.5], requires_grad: true}
model:
  - {op: binary_cross_entropy, name: loss, inputs: [x, target]}
expect:
  loss: 50
  target.grad: [100]
