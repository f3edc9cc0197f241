description: log(1 + e^100) is 100, though e^100 is beyond float32.
tags: [differences]
inputs:
  x: {values: [-100], requires_grad: true}
  target: {values: [1]}
model:
  - {op: soft_margin_loss, name: loss, inputs: [x, target]}
expect:
  loss: 100
  x.grad: [-1]
